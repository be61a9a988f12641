"""Windows with steps and dilations, and each way of adding them back."""

import numpy as np
import pytest

from tcalc.autodiff.reverse import gradients
from tcalc.engine import Program
from tcalc.errors import TcalcError
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.power import sqrt
from tcalc.ops.shape import windows as module
from tcalc.storage import ArrayStore
from tests.engine.plans import plan_of
from tests.support import PATHS, assert_matches, evaluate

# The shape, and for each axis with windows its number, size, step and dilation.
CASES = [
    ((40,), [(0, 3, 1, 1)]),
    ((41, 2), [(0, 5, 2, 1)]),
    ((2, 40), [(1, 3, 1, 2)]),
    ((40,), [(0, 4, 4, 1)]),
    ((40,), [(0, 2, 3, 1)]),
    ((40,), [(0, 3, 2, 2)]),
    ((8,), [(0, 2, 1, 6)]),
    ((2, 21, 30), [(1, 3, 2, 1), (2, 2, 1, 3)]),
    ((20, 3, 21), [(2, 2, 1, 1), (0, 3, 1, 1)]),
]


def places(shape, along):
    """The flat index of each tap."""
    index = np.arange(np.prod(shape)).reshape(shape)
    for axis, size, step, dilation in along:
        index = np.lib.stride_tricks.sliding_window_view(index, (size - 1) * dilation + 1, axis)[..., ::dilation]
        index = index[(slice(None),) * axis + (slice(None, None, step),)]
    return index


@pytest.mark.parametrize(
    "path, most_held", [("reference", 1 << 20), ("reference", 0), ("tiles", 1 << 20), ("tiles", 0)]
)
@pytest.mark.parametrize("shape, along", CASES)
def test_windows_and_their_gradient(shape, along, path, most_held, monkeypatch):
    monkeypatch.setattr(module, "_MOST_HELD", most_held)
    rng, index = np.random.default_rng(0), places(shape, along)
    x, up = rng.random(shape), rng.random(index.shape)
    x.flat[np.setdiff1d(np.arange(x.size), index)] = 0  # an infinite slope where no window looks
    node = stored(ArrayStore(x))
    view = module.windows(sqrt(node), *zip(*along, strict=True))
    settings = PATHS[path]._replace(tile=PATHS[path].tile and 200)
    got, slope = Program([view, *gradients(view, [node], stored(ArrayStore(up)))], settings, print).run()
    assert_matches(got, np.sqrt(x).flat[index])
    assert_matches(slope, np.bincount(index.ravel(), (up / (2 * got)).ravel(), x.size).reshape(shape))


def test_the_gradient_of_a_long_signal_never_holds_its_windows():
    plan = plan_of("grad(sum(sliding_window_view(x, 64)^2 * w), x)", x=(1 << 24,), w=(64,))
    assert max(buffer.size for stage in plan.stages for buffer in stage.writes) <= 1 << 24


def test_an_axis_may_come_twice():
    want = np.lib.stride_tricks.sliding_window_view(np.arange(6.0), (2, 3), (0, 0))
    assert_matches(evaluate("sliding_window_view(arange(6), (2, 3), (0, 0))"), want)


@pytest.mark.parametrize(
    "source, words",
    [("sliding_window_view([1, 2], 3)", "does not fit"), ("sliding_window_view(eye(3), 2)", "each of 2 axes")],
)
def test_refusals(source, words):
    with pytest.raises(TcalcError, match=words):
        evaluate(source)
