"""Whether a failed check of a varied case shows a fault.

`check` holds a kernel against the reference's own steps. Among hundreds of awkward inputs, some make another honest
algorithm lose more digits than those do. So a failure must also be one that a user would see.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tcalc.api.checking.runs import Run
from tcalc.api.stress import variations
from tcalc.api.stress.cases import Case
from tcalc.api.tensors import stored_of
from tcalc.diagnose.check.checker import LARGEST_SHORTCUT
from tcalc.diagnose.check.findings import Finding, Verdicts
from tcalc.diagnose.diff.comparison import as_dense
from tcalc.diagnose.diff.distance import magnitude, root_mean_square
from tcalc.dtypes import Array, numeric

_MARGIN, _MARGIN_AT_TIES = 3, 20
"""By how many times an error must pass the limit of `check`. A gradient may be shared among many ties in any way."""


def array_of(tensor: Any) -> Array:
    return numeric(as_dense(stored_of("a tensor", tensor)).load())


def size_of(tensor: Any) -> float:
    return float(root_mean_square(magnitude(np.atleast_1d(array_of(tensor)))))


class Scales(NamedTuple):
    ratios: Sequence[float]
    """How many times larger each input is than in the example."""
    usual: Mapping[str, float]
    """The size of each gradient in the example."""


def is_fault(case: Case, run: Run, own: Run, scales: Scales, verdicts_where: Callable[[Any], Verdicts]) -> bool:
    """`own` is the reference's run, which has passed. `verdicts_where` judges the kernel's run under masks."""
    got, expected = ({name: array_of(x) for name, x in each.tensors.items()} for each in (run, own))
    has_nan = case.has(variations.NAN)
    if not has_nan and any(np.isnan(x).any() for x in expected.values()):
        return False  # the reference has no answer, as for the softmax of an empty row
    masks = {name: _telling(got[name], x) for name, x in expected.items() if x.shape == got[name].shape}
    failures = verdicts_where({name: mask for name, mask in masks.items() if not mask.all()}).failures
    if not all(np.isfinite(expected[name]).all() for name in run.results if name in expected):
        failures = [each for each in failures if each.comparison.name in run.results]  # infinities tie
    return any(
        is_clear(each, case) and _is_visible(each, size_of(expected[each.comparison.name]), scales) for each in failures
    )


def _telling(got: Array, expected: Array) -> Array:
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
    is_gradient = finding.comparison.name.startswith("grad_")
    margin = _MARGIN_AT_TIES if is_gradient and "values" in case.families else _MARGIN
    return score.excess > margin or abs(score.bias) > margin * score.bias_limit


def _is_visible(finding: Finding, size: float, scales: Scales) -> bool:
    if not (distance := finding.comparison.distance) or not (stored := finding.stored):
        return True
    # What the last place of a product of two large inputs is worth, where that goes on into an exponential.
    sensitivity = 8 * stored.wide.epsilon * math.prod(sorted(scales.ratios)[-2:])
    share = max(math.sqrt(stored.wide.epsilon), 2 * stored.epsilon) + sensitivity
    # A gradient that vanishes, as behind a softmax of one element, is often a difference of terms of the usual size.
    usual = scales.usual.get(finding.comparison.name, 0.0) * math.prod(scales.ratios)
    return sensitivity < 1 and (distance.not_finite > 0 or distance.max_abs > share * max(size, usual))
