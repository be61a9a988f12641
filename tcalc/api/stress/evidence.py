"""Whether a failed check of a varied case shows a fault.

`check` holds a kernel against the reference's own steps. Among hundreds of awkward inputs, some make another honest
algorithm lose more digits than those do. So a failure must also be one that a user would see.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tcalc.api.checking.runs import Run
from tcalc.api.stress import variations
from tcalc.api.stress.cases import Case
from tcalc.api.stress.example import identifier
from tcalc.api.tensors import stored_of
from tcalc.diagnose.check.checker import LARGEST_SHORTCUT
from tcalc.diagnose.check.findings import Finding, Verdicts
from tcalc.diagnose.diff.comparison import as_dense
from tcalc.diagnose.diff.distance import magnitude, root_mean_square, widened
from tcalc.dtypes import Array, numeric

_MARGIN = 3
"""By how many times an error must pass the limit of `check`."""
_OF_CANCELLED_TERMS = 0.01
"""The error that shows in a gradient whose terms may be far larger than usual, as in a norm of equal elements."""
_RARE = 1e-3
"""Among many short rows, so large a share has nearly equal elements by chance."""


def array_of(tensor: Any) -> Array:
    return numeric(as_dense(stored_of("a tensor", tensor)).load())


def size_of(tensor: Any) -> float:
    return float(root_mean_square(magnitude(np.atleast_1d(array_of(tensor)))))


def gradient_scales(run: Run) -> dict[str, tuple[float, float]]:
    """For each gradient: its size, and how many elements of the upstream gradient go into one of its own."""
    count = sum(math.prod(weights.shape) for weights in run.upstream.values())
    gradients = {name: x for name, x in run.tensors.items() if name not in run.results}
    return {name: (size_of(x), count / max(math.prod(x.shape), 1)) for name, x in gradients.items()}


class CaseScales(NamedTuple):
    case: Case
    floats: Mapping[str, tuple[Any, Any]]
    """Each floating input in the example, and in the case."""
    usual: Mapping[str, tuple[float, float]]
    """The example's `gradient_scales`."""

    @property
    def ratios(self) -> dict[str, float]:
        """How many times as large each floating input is as in the example."""
        return {name: size_of(new) / (size_of(old) or 1) or 1 for name, (old, new) in self.floats.items()}


def is_fault(scales: CaseScales, run: Run, own: Run, verdicts_where: Callable[[Any], Verdicts]) -> bool:
    """`own` is the reference's run, which has passed. `verdicts_where` judges the kernel's run under masks."""
    got, expected = ({name: array_of(x) for name, x in each.tensors.items()} for each in (run, own))
    if not scales.case.has(variations.NAN) and any(np.isnan(x).any() for x in expected.values()):
        return False  # the reference has no answer, as for the softmax of an empty row
    masks = {name: _comparable_mask(got[name], x) for name, x in expected.items() if x.shape == got[name].shape}
    is_finite = all(np.isfinite(expected[name]).all() for name in run.results if name in expected)
    gradients = gradient_scales(run)

    def counts(finding: Finding) -> bool:
        name = finding.comparison.name
        if name not in expected:
            return False
        if name not in run.results and (
            not is_finite or _is_shared_among_ties(finding, got[name], expected[name], scales)
        ):
            return False
        terms = _size_of_terms(name, gradients[name][1], scales) if name in gradients else 0.0
        return is_clear(finding, scales.case) and _is_visible(finding, size_of(expected[name]), terms, scales)

    return any(map(counts, verdicts_where({name: mask for name, mask in masks.items() if not mask.all()}).failures))


def _is_shared_among_ties(finding: Finding, got: Array, expected: Array, scales: CaseScales) -> bool:
    """A gradient may go to one of many equal elements, or a part to each. Their total stays the same."""
    pair = scales.floats.get(identifier(finding.comparison.name.removeprefix("grad_")))
    if not (pair and finding.stored and finding.score and "values" in scales.case.families):
        return False
    errors, epsilon = (widened(got) - expected).ravel(), max(finding.stored.epsilon, 1e-5)
    groups = np.unique(array_of(pair[1]).ravel(), return_inverse=True)[1]
    sizes = (magnitude(got) + magnitude(expected)).ravel()
    rounding = 2 * epsilon * (np.bincount(groups, sizes) + sizes.max())
    return bool(
        abs(errors.sum()) < epsilon * abs(errors).sum() and (abs(np.bincount(groups, errors)) <= rounding).all()
    )


def _comparable_mask(got: Array, expected: Array) -> Array:
    """Algorithms differ in whether an infinity ends as NaN, and in how far a NaN spreads through a product with 0."""
    is_spared = np.isnan(expected) & ~np.isfinite(got).all()
    return ~(is_spared | (np.isinf(expected) & np.isnan(got)))


def is_clear(finding: Finding, case: Case) -> bool:
    if finding.verdict != "wrong":
        return False
    if "dtypes" in case.families:  # a kernel for a half type may well keep to its precision
        return not finding.breach and (not finding.score or (finding.comparison.rel_l2 or 0) > LARGEST_SHORTCUT)
    if not (score := finding.score) or not finding.stored:
        return True
    return score.excess > _MARGIN or abs(score.bias) > _MARGIN * score.bias_limit


def _is_visible(finding: Finding, size: float, terms: float, scales: CaseScales) -> bool:
    """`size` is that of the result. `terms` is that of a gradient's terms, and 0 for a forward result."""
    if not (distance := finding.comparison.distance) or not (stored := finding.stored):
        return True
    # What the last place of a product of two large inputs is worth, where that goes on into an exponential.
    sensitivity = 8 * stored.wide.epsilon * math.prod(sorted(scales.ratios.values())[-2:])
    share = max(math.sqrt(stored.wide.epsilon), 2 * stored.epsilon) + sensitivity
    mismatches, got = finding.comparison.mismatches, finding.comparison.got
    is_rare = mismatches and got and mismatches.total < _RARE * math.prod(got.shape)
    # Not of the terms, where the gradient has a size: that of a mean or a softmax falls as its axis grows.
    cancelled = _OF_CANCELLED_TERMS * (size or terms) if terms and (is_rare or not size) else 0.0
    least = max(share * size, share * terms, cancelled)
    return sensitivity < 1 and (distance.not_finite > 0 or distance.max_abs > least)


def _size_of_terms(name: str, count: float, scales: CaseScales) -> float:
    """A gradient that vanishes, as behind a softmax of one element, is often a difference of terms of the usual size.

    `count` random terms add up as its root. An input that is small only by chance, as one element often is, may well be
    no factor of them.
    """
    size, usual_count = scales.usual.get(name, (0.0, count))
    varied = {x for step in scales.case.steps if step.variation.family == "values" for x in step.targets}
    ratios = (ratio if x in varied else max(ratio, 1) for x, ratio in scales.ratios.items())
    return size * math.prod(ratios) * math.sqrt(max(count / (usual_count or 1), 1))
