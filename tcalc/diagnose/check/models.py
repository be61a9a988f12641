"""Models of a kernel: which format each of its steps rounds to, and what else its hardware or algorithm does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tcalc.diagnose.check.formats import FLOAT32, FLOAT64, TF32, NumberFormat, format_of
from tcalc.graph.node import Node
from tcalc.ops.leaves import STORED
from tcalc.ops.pointwise.casts import is_written_cast
from tcalc.ops.pointwise.elementwise import CAST


class Model(NamedTuple):
    compute: NumberFormat
    wider: Mapping[object, NumberFormat]
    """The operations that round to a finer format, by `Node.operation`."""
    factors: NumberFormat | None = None
    """What the factors of products are rounded to, on their way into a tensor core."""
    truncates: bool = False
    """Whether those are cut instead."""
    transforms: bool = False
    """Whether convolutions go through Winograd's or Fourier's transform."""
    accumulator: NumberFormat | None = None
    """A half type that holds the running totals of sums."""
    promotes: bool = True
    """Whether the totals of 8-bit products move on to float32 now and then."""
    approximates: bool = False
    """Whether functions are the hardware's fast ones."""
    is_stochastic: bool = False
    """Whether a number goes to either of its neighbours in a narrow format."""
    overflows: bool = False
    """Whether steps overflow in the formats with a long range too. Those in float16 always do."""
    is_guarded: bool = False
    """Whether a function stays finite where its textbook formula does not, as softplus does in every library."""

    def format_for(self, node: Node) -> NumberFormat:
        return self.wider.get(node.operation) or self.compute

    @property
    def coarsest(self) -> NumberFormat:
        """What a report calls its steps."""
        return min(filter(None, (self.factors, self.compute)), key=_digits)


class Formats(NamedTuple):
    """What the models of some results follow from."""

    order: Sequence[Node]
    """The nodes behind them."""
    result: NumberFormat | None
    """Of their own dtype."""
    stored: NumberFormat | None
    """Of the kernel's output, or None if that is exact."""

    @property
    def forward(self) -> list[Node]:
        return [node for node in self.order if node.dtype.is_inexact and not (node.origin and node.origin.backward)]

    @property
    def inputs(self) -> list[NumberFormat]:
        return [format_of(node.dtype) for node in self.forward if node.op is STORED and not node.dtype.bare]

    @property
    def own(self) -> NumberFormat:
        """That of a kernel that rounds every step."""
        stored = self.stored
        if stored and stored.digits >= 8:
            return stored
        return min(self.inputs, key=_digits, default=FLOAT32 if stored else FLOAT64)

    @property
    def fused(self) -> NumberFormat:
        """That of a kernel that rounds only its result."""
        return self.own.wide if self.own is self.stored or not self.stored else FLOAT32


def models_for(formats: Formats, compute: NumberFormat | None) -> list[Model]:
    """From the tightest to the loosest. By default a kernel may be as coarse as its inputs and its reference."""
    forward, own, fused = formats.forward, formats.own, formats.fused

    def stepwise(steps: NumberFormat) -> Model:
        return Model(steps, _after_widening(forward, steps))

    written = _as_written(forward, fused)
    models: list[Model | None]
    if compute is TF32:
        models = [stepwise(FLOAT32)._replace(factors=TF32, truncates=truncates) for truncates in (False, True)]
    elif compute:
        models = [written if written and written.compute is compute else None, stepwise(compute)]
        # Told the format of the steps, it takes them to be in that after a widening cast too.
        models.append(Model(compute, {}))
    else:
        is_finer = written and formats.result and formats.result.epsilon < written.compute.epsilon
        models = [stepwise(fused), written if written and (written.compute is own or is_finer) else None]
        if own.digits < fused.digits:
            half = stepwise(own)
            models.append(half._replace(factors=own) if half.wider else half)
            # What such a kernel keeps in float32 is cut to TF32 for a product, which is no finer than float16.
            models += [half._replace(factors=own, truncates=True)] * (bool(half.wider) and own.digits >= TF32.digits)
    found = [model for at, model in enumerate(models) if model and model not in models[:at]]
    if any(node.origin and node.origin.function.startswith("conv") for node in forward):
        found.append(found[-1]._replace(transforms=True))
    return found


def _digits(each: NumberFormat) -> int:
    return each.digits


def _as_written(forward: list[Node], fused: NumberFormat) -> Model | None:
    """Each operation in the dtype that the program gives it, where some are narrower than the fused kernel's."""
    made = [node for node in forward if node.args and not node.dtype.bare and not is_written_cast(node)]
    # An operation on a half type is a step in float32 and a cast back.
    narrow = [node for node in made if (node.op is CAST if node.dtype.is_half else _is_step(node))]
    coarsest = min((format_of(node.dtype) for node in narrow), key=_digits, default=fused)
    if coarsest.digits >= fused.digits:
        return None
    coarse = {node.operation for node in forward if node.dtype.is_half or format_of(node.dtype) is coarsest}
    return Model(
        coarsest, {node.operation: fused for node in forward if node.operation not in coarse and _is_step(node)}
    )


def _is_step(node: Node) -> bool:
    moves = node.op is CAST or node.op.routes or node.op.same_as is not None
    return bool(node.args) and not moves and not node.dtype.bare


def _after_widening(forward: list[Node], compute: NumberFormat) -> dict[object, NumberFormat]:
    """What is computed from a cast to a finer format stays that wide, up to the next cast."""
    widths: dict[Node, NumberFormat | None] = {}
    for node in forward:
        if node.op is CAST and is_written_cast(node):
            own, source = format_of(node.dtype), node.args[0].dtype
            widens = own.digits > compute.digits and (own.epsilon <= source.epsilon or source.is_integer)
            widths[node] = own if widens and not source.bare else None
        else:
            widths[node] = max(filter(None, map(widths.get, node.args)), key=_digits, default=None)
    wide = {node.operation: width for node, width in widths.items() if width and not node.op.routes}
    # One place in the source may run both ways, in a function or a loop. Its last node is its result.
    last = {node.origin: node for node in forward}
    results = {node.operation: widths[node] for node in last.values()}
    return {key: width for key, width in wide.items() if results.get(key) and key is not None}
