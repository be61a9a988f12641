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
from tcalc.diagnose.diff.distance import magnitude, root_mean_square, widened
from tcalc.dtypes import Array, numeric

_MARGIN = 3
"""By how many times an error must pass the limit of `check`."""


def array_of(tensor: Any) -> Array:
    return numeric(as_dense(stored_of("a tensor", tensor)).load())


def size_of(tensor: Any) -> float:
    return float(root_mean_square(magnitude(np.atleast_1d(array_of(tensor)))))


class Setting(NamedTuple):
    case: Case
    floats: Sequence[tuple[Any, Any]]
    """Each floating input in the example, and in the case."""
    usual: Mapping[str, float]
    """The size of each gradient in the example."""


def is_fault(setting: Setting, run: Run, own: Run, verdicts_where: Callable[[Any], Verdicts]) -> bool:
    """`own` is the reference's run, which has passed. `verdicts_where` judges the kernel's run under masks."""
    got, expected = ({name: array_of(x) for name, x in each.tensors.items()} for each in (run, own))
    if not setting.case.has(variations.NAN) and any(np.isnan(x).any() for x in expected.values()):
        return False  # the reference has no answer, as for the softmax of an empty row
    masks = {name: _telling(got[name], x) for name, x in expected.items() if x.shape == got[name].shape}
    is_finite = all(np.isfinite(expected[name]).all() for name in run.results if name in expected)

    def counts(finding: Finding) -> bool:
        name = finding.comparison.name
        if name not in run.results and (
            not is_finite or _is_shared_among_ties(finding, got[name], expected[name], setting)
        ):
            return False
        return is_clear(finding, setting.case) and _is_visible(finding, size_of(expected[name]), setting)

    return any(map(counts, verdicts_where({name: mask for name, mask in masks.items() if not mask.all()}).failures))


def _is_shared_among_ties(finding: Finding, got: Array, expected: Array, setting: Setting) -> bool:
    """A gradient may go to one of many equal elements, or a part to each. Its total stays the same."""
    if not (finding.stored and finding.score and "values" in setting.case.families):
        return False
    has_ties = any(np.unique(array_of(x), return_counts=True)[1].max(initial=0) > 3 for _, x in setting.floats)
    errors = widened(got) - expected
    return has_ties and bool(abs(errors.sum()) < max(finding.stored.epsilon, 1e-5) * abs(errors).sum())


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
    return score.excess > _MARGIN or abs(score.bias) > _MARGIN * score.bias_limit


def _is_visible(finding: Finding, size: float, setting: Setting) -> bool:
    if not (distance := finding.comparison.distance) or not (stored := finding.stored):
        return True
    ratios = [size_of(new) / (size_of(old) or 1) or 1 for old, new in setting.floats]
    # What the last place of a product of two large inputs is worth, where that goes on into an exponential.
    sensitivity = 8 * stored.wide.epsilon * math.prod(sorted(ratios)[-2:])
    share = max(math.sqrt(stored.wide.epsilon), 2 * stored.epsilon) + sensitivity
    # A gradient that vanishes, as behind a softmax of one element, is often a difference of terms of the usual size.
    usual = setting.usual.get(finding.comparison.name, 0.0) * math.prod(ratios)
    return sensitivity < 1 and (distance.not_finite > 0 or distance.max_abs > share * max(size, usual))
