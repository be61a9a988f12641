"""Hints for an error that no model explains, but that looks like rounding of some other kind."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from tcalc.diagnose.check.formats import BFLOAT16, FLOAT16, FLOAT32, TF32, Format
from tcalc.diagnose.check.models import Model, models_for
from tcalc.diagnose.check.score import Score
from tcalc.diagnose.check.simulation import Simulation
from tcalc.diagnose.diff.comparison import Comparison
from tcalc.diagnose.diff.distance import magnitude
from tcalc.diagnose.diff.mismatches import Hint
from tcalc.diagnose.scan import scan
from tcalc.dtypes import Array
from tcalc.graph.kinds import ELEMENTS, Product
from tcalc.graph.node import ancestry
from tcalc.storage import Store


def hints_for_rounding(
    got: Store,
    comparison: Comparison,
    simulation: Simulation,
    score: Score,
    score_under: Callable[[Model], Score],
    threads: int,
    *,
    is_told: bool,
) -> tuple[Hint, ...]:
    """`is_told` says that the user chose the format of the steps."""
    hints = tuple(_bias(score, comparison))
    if (comparison.rel_l2 or 0) <= 0.1 and (is_told or score.outliers >= score.judged / 10):
        for model, advice in _coarser_kernels(got, simulation, score, threads, is_told=is_told):
            # It must explain the error, and not merely allow it.
            if (found := score_under(model)).excess <= 1 and found.typical > 0.2:
                return Hint("precision", advice), *hints
    return hints or tuple(_cancellation(score, comparison) if simulation.subject.stored else ())


def _coarser_kernels(
    got: Store, simulation: Simulation, score: Score, threads: int, *, is_told: bool
) -> Iterator[tuple[Model, str]]:
    model, result, stored = simulation.model, simulation.subject.result, simulation.subject.stored
    ops = {node.op for node in ancestry([result])}
    has_products = any(isinstance(op, Product) for op in ops)
    for other in (FLOAT32, *[TF32] * has_products, FLOAT16, BFLOAT16):
        ratio = other.epsilon / model.compute.epsilon
        if ratio <= 1 or not ((is_told and other is stored) or ratio / 1000 < score.typical < ratio * 3):
            continue
        coarser = models_for(result, stored, other)[-1]
        if other is not stored and _fits_in(got, other, threads):
            dtype = FLOAT16 if other is TF32 else other
            yield coarser, f"every value of got fits {dtype}. If the kernel gives that, save its output as {dtype}"
        elif other is stored or has_products:  # Only a product gives more digits than its operands have.
            remedy = f"If the kernel computes in that, give --compute {other}"
            yield coarser, f"the error has the size of {other} rounding. {remedy}"
    if model.compute in (FLOAT16, BFLOAT16) and any(op.wraps and op.over != ELEMENTS for op in ops):
        advice = f"an accumulator in {model.compute} would give this error: add in float32"
        yield model._replace(has_narrow_sums=True), advice


def _fits_in(got: Store, coarser: Format, threads: int) -> bool:
    def is_finer(box: object, part: Array) -> bool:
        return bool((np.ldexp(np.frexp(magnitude(part.real))[0], coarser.digits) % 1).any())

    return not any(scan([got], is_finer, threads, bool))


def _bias(score: Score, comparison: Comparison) -> Iterator[Hint]:
    if score.is_biased and score.typical < 20 and comparison.distance and not comparison.distance.not_finite:
        way = "smaller" if score.bias < 0 else "larger"
        cause = "a wrong scale, or truncation in place of rounding" if score.bias < 0 else "a wrong scale"
        yield Hint(
            "biased", f"got is {way} in magnitude than it should be, by {abs(score.bias):.2g} of it: look for {cause}"
        )


def _cancellation(score: Score, comparison: Comparison) -> Iterator[Hint]:
    distance = comparison.distance
    if distance and (comparison.rel_l2 or 0) < 2 * score.expected and distance.max_abs < 30 * distance.rms_error:
        cause = "the kernel may use a formula that cancels there, as 1 - sigmoid(x) does, or flush them"
        yield Hint("cancellation", f"only small elements are too far off: {cause}")
