"""The extreme cases of the table of samples, on each engine and path."""

import numpy as np
import pytest

from tests.ops.samples import all_extremes
from tests.support import evaluate, widen

GROUPS = all_extremes()


@pytest.mark.parametrize("cases", GROUPS.values(), ids=GROUPS)
def test_extremes(cases, settings):
    """A file's cases run as one program, so that a compiled path builds few kernels."""
    lines = [f"case{at}({', '.join(['_', *case.inputs])}) = {case.source}" for at, case in enumerate(cases)]
    names = [{f"{name}{at}": value for name, value in case.inputs.items()} for at, case in enumerate(cases)]
    calls = [f"case{at}({', '.join(['0', *own])})" for at, own in enumerate(names)]
    inputs = {name: value for own in names for name, value in own.items()}
    results = evaluate("\n".join([*lines, f"({', '.join(calls)},)"]), settings, **inputs)
    wrong = [f"{case}: {got!r}" for case, got in zip(cases, results, strict=True) if not agrees(got, case)]
    assert not wrong, "\n".join(wrong)


def agrees(got, case):
    if got.shape != case.want.shape or (case.dtype and got.dtype != case.dtype):
        return False
    if got.dtype.kind in "biu":
        return got.tolist() == case.want.tolist()
    precision = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        want = widen(np.array(case.want.tolist(), complex if got.dtype.kind == "c" else float).astype(got.dtype))
        room = case.ulp * np.maximum(abs(want) * precision.eps, precision.smallest_subnormal)
        close = np.isfinite(want) & (abs(got - want) <= room)
    return np.all(close | (got == want) | (np.isnan(got) & np.isnan(want)))
