"""What is wrong with a kernel whatever its values are: a result in too coarse a format, or memory that it changed."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tcalc.diagnose.check.findings import Finding
from tcalc.diagnose.check.formats import FORMATS, NumberFormat, format_held_by, format_of
from tcalc.diagnose.diff.comparison import Comparison, Criteria, as_dense, compare, type_of
from tcalc.diagnose.diff.mismatches import Hint
from tcalc.errors import plural
from tcalc.graph.node import Node, ancestry
from tcalc.io import Stored
from tcalc.ops.leaves import STORED
from tcalc.ops.representation.narrow_floats import NARROW
from tcalc.session import Session
from tcalc.storage import Store


def too_coarse(
    name: str, got: Stored, result: Node, inputs: Iterable[Node], compute: NumberFormat | None
) -> Finding | None:
    """The format of its result sets a kernel's tolerance, so the kernel must not be free to choose it."""
    if not isinstance(got, Store) or not (own := format_held_by(got)):
        return None
    formats = [format_of(result.dtype)] if result.dtype.is_inexact else []
    formats += [FORMATS[node.params["to"]] for node in ancestry([result]) if node.op is NARROW]
    held = (format_held_by(x.params["store"]) for x in ancestry(inputs) if x.op is STORED and not x.dtype.bare)
    if own.digits >= min((each.digits for each in (*formats, *held, compute) if each), default=math.inf):
        return None
    hint = Hint("precision", f"if {own} is meant, let the reference cast its result to that too")
    comparison = Comparison(name, type_of(got), type_of(got), hints=(hint,))
    return Finding(comparison, "wrong", own, breach=f"{own} is coarser than the reference's result and every input")


def changed(session: Session, name: str, after: Stored, before: Stored) -> Finding:
    found = compare(session, name, as_dense(after), as_dense(before), Criteria(0.0, 0.0))
    hint = Hint("scratch", f'if the kernel may overwrite it, pass scratch=["{name}"]')
    return Finding(
        found._replace(hints=(hint,)), "wrong", None, breach="the kernel changed it, and the reference does not"
    )


def overrun(name: str, tensor: Stored, count: int) -> Finding:
    breach = f"the kernel wrote to {count:,} {plural('element', count)} of the memory around it"
    return Finding(Comparison(name, type_of(tensor), type_of(tensor)), "wrong", None, breach=breach)
