"""Models of a kernel: which format each of its steps rounds to."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tcalc.diagnose.check.formats import FLOAT32, FLOAT64, TF32, Format, format_of
from tcalc.errors import Span
from tcalc.graph.node import Node, ancestry
from tcalc.ops.leaves import STORED
from tcalc.ops.pointwise.casts import is_written_cast
from tcalc.ops.pointwise.elementwise import CAST


class Model(NamedTuple):
    compute: Format
    wider: Mapping[Span | None, Format]
    """The operations that round to a finer format, by their place in the source, which their gradients share."""
    overflows: bool = False
    """Whether steps overflow in the formats with a long range too. Those in float16 always do."""
    is_guarded: bool = False
    """Whether a function stays finite where its textbook formula does not, as softplus does in every library."""
    has_narrow_sums: bool = False
    """Whether sums go term by term into a half accumulator. That is a fault, and modelled only to name it."""

    def format_for(self, node: Node) -> Format:
        return self.wider.get(node.span) or (FLOAT32 if self.compute is TF32 else self.compute)


def models_for(result: Node, stored: Format | None, compute: Format | None) -> list[Model]:
    """Fused, then stepwise. Between them is the program as written, where that mixes narrow types with wider ones.

    `stored` is the format of the kernel's output, or None if that is exact.
    """
    order = ancestry([result])
    forward = [node for node in order if node.dtype.is_inexact and not (node.origin and node.origin.backward)]
    inputs = [format_of(node.dtype) for node in forward if node.op is STORED and not node.dtype.bare]
    own = stored if stored and stored.digits >= 8 else min(inputs, key=_digits, default=FLOAT32 if stored else FLOAT64)
    fused = own.wide if own is stored or not stored else FLOAT32
    models = [Model(compute or fused, _after_widening(forward, compute or fused))]
    if written := _as_written(forward, fused):
        is_meant = written.compute is own or result.dtype.epsilon < written.compute.epsilon
        if compute is written.compute or (not compute and is_meant):
            models.insert(0 if compute else 1, written)
    if not compute and own.digits < fused.digits:
        models.append(Model(own, _after_widening(forward, own)))
    return [model for at, model in enumerate(models) if model not in models[:at]]


def _digits(each: Format) -> int:
    return each.digits


def _as_written(forward: list[Node], fused: Format) -> Model | None:
    """Each operation in the dtype that the program gives it, where some are narrower than the fused kernel's."""
    made = [node for node in forward if node.args and not node.dtype.bare and not is_written_cast(node)]
    # An operation on a half type is a step in float32 and a cast back.
    narrow = [node for node in made if (node.op is CAST if node.dtype.is_half else _is_step(node))]
    coarsest = min((format_of(node.dtype) for node in narrow), key=_digits, default=fused)
    if coarsest.digits >= fused.digits:
        return None
    spans = {node.span for node in forward if node.dtype.is_half or format_of(node.dtype) is coarsest}
    return Model(coarsest, {node.span: fused for node in forward if node.span not in spans and _is_step(node)})


def _is_step(node: Node) -> bool:
    moves = node.op is CAST or node.op.routes or node.op.same_as is not None
    return bool(node.args) and not moves and not node.dtype.bare


def _after_widening(forward: list[Node], compute: Format) -> dict[Span | None, Format]:
    """What is computed from a cast to a finer format stays that wide, up to the next cast."""
    widths: dict[Node, Format | None] = {}
    for node in forward:
        if node.op is CAST and is_written_cast(node):
            own, source = format_of(node.dtype), node.args[0].dtype
            widens = own.digits > compute.digits and (own.epsilon <= source.epsilon or source.is_integer)
            widths[node] = own if widens and not source.bare else None
        else:
            widths[node] = max(filter(None, map(widths.get, node.args)), key=_digits, default=None)
    wide = {node.span: width for node, width in widths.items() if width and not node.op.routes}
    # One place in the source may run both ways, in a function or a loop. Its last node is its result.
    last = {node.origin: node for node in forward}
    results = {node.span: widths[node] for node in last.values()}
    return {span: width for span, width in wide.items() if results.get(span) and span is not None}
