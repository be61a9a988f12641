"""From a graph back to source, as a person would write it.

`translate` turns nodes into symbolic expressions, the two algebras simplify each, and `printer` writes them out.
"""

from __future__ import annotations

from collections.abc import Mapping

from tcalc.display.formula.printer import source_lines
from tcalc.display.formula.translate import Translator
from tcalc.errors import LimitError
from tcalc.graph.node import Node
from tcalc.interpreter import Value
from tcalc.ops.history import whole_ancestry


def formula_of(node: Node, names: Mapping[str, Value]) -> list[str]:
    """Assignments for the common subexpressions, and then the expression. It means the same wherever the `names` do."""
    whole_ancestry([node])
    try:
        return source_lines(Translator(names).formula(node), names)
    except OverflowError:
        raise LimitError("a constant of this formula is too large for float64") from None
