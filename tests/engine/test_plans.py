"""What a plan fuses, stores and frees, and in which order."""

import weakref

import numpy as np
import pytest

from tcalc.dtypes import FLOAT64, INT64
from tcalc.engine import Program, Settings
from tcalc.engine.plan.memory import peak_memory
from tcalc.engine.run.cpu import CpuRunner
from tcalc.graph.kinds import Call
from tcalc.graph.node import OPS
from tcalc.ops.leaves import stored
from tcalc.storage import ArrayStore
from tests.engine.plans import plan_of
from tests.support import PATHS, assert_matches, evaluate


@pytest.mark.parametrize(
    "source, plan",
    [
        ("(x*x + 1, sum(x, axis=0))", ["out0, out1 = fused[multiply add sum](in0)"]),
        ("exp(x).T[::2]", ["out0 = fused[exp](in0)"]),
        ("x - max(x, axis=1, keepdims=True)", ["out0 = fused[max subtract](in0)"]),
        ("x - max(x, axis=0)", ["t0 = fused[max](in0)", "out0 = fused[subtract](in0, t0); free t0"]),
        # A costly operand is computed once, and not again for each row that it is broadcast to. A cheap one is.
        ("x * exp(w)", ["t0 = fused[exp](in0)", "out0 = fused[multiply](in1, t0); free t0"]),
        ("x * -w", ["out0 = fused[negative multiply](in0, in1)"]),
        # Small work goes first, so that both results share the one pass over x.
        ("(-x, x * exp(w))", ["t0 = fused[exp](in0)", "out0, out1 = fused[negative multiply](in1, t0); free t0"]),
    ],
)
def test_the_plan(source, plan):
    assert str(plan_of(source, x=(40, 30), w=(30,))).splitlines() == plan


def test_intermediates_are_freed_after_their_last_reader(monkeypatch):
    alive, most, allocate = weakref.WeakSet(), [], CpuRunner.allocate

    def counted(runner, buffer):
        alive.add(store := allocate(runner, buffer))
        most.append(len(alive))
        return store

    monkeypatch.setattr(CpuRunner, "allocate", counted)
    evaluate("y = x\n" + "y = y @ x\n" * 6 + "y", PATHS["tiles"], x=np.eye(3))
    assert most == [1, 2, 2, 2, 2, 2]


CALLS = []


def _split(xp, x, unit):
    CALLS.append(unit)
    return xp.floor(x / unit), x % unit, x


SPLIT = Call("test_split", compute=_split)
del OPS[SPLIT.name]  # other tests go through every op of the language


@pytest.mark.parametrize("wanted", [[0, 1, 2], [1], [2, 0]])
def test_the_results_of_a_call_share_it(settings, wanted):
    x = np.arange(6.0)
    node = stored(ArrayStore(x))
    types = [(x.shape, INT64), (x.shape, FLOAT64), (x.shape, FLOAT64)]
    CALLS.clear()
    got = Program([SPLIT.nodes([node], types, unit=4)[at] for at in wanted], settings, print).run()
    assert CALLS == [4]
    for array, at in zip(got, wanted, strict=True):
        assert_matches(array, [np.arange(6) // 4, x % 4, x][at])
        assert not np.shares_memory(array, x)


def test_calls_with_other_params_are_not_shared():
    node, types = stored(ArrayStore(np.arange(6.0))), [((6,), FLOAT64)] * 3
    plan = Program([SPLIT.nodes([node], types, unit=unit)[1] for unit in (2, 3)], Settings(), print).plan()
    assert str(plan).splitlines() == ["out0 = call[test_split](in0)", "out1 = call[test_split](in0)"]


def held_at_once(plan):
    return peak_memory(plan, (), dict.fromkeys(plan.stages, 0))


def test_a_residual_stream_is_stored_and_its_branches_freed():
    plan = plan_of("y = x\n" + "y = y + (y / sum(y, axis=1, keepdims=True)) @ w\n" * 7 + "y", x=(40, 30), w=(30, 30))
    assert held_at_once(plan) <= 5 * 40 * 30 * 4


def test_the_gradient_of_a_weight_in_a_loop_is_added_up_on_the_way():
    plan = plan_of("y = h\n" + "y = tanh(y @ w)\n" * 40 + "grad(y, w)", h=(2, 100), w=(100, 100))
    assert held_at_once(plan) < 12 * 100 * 100 * 4


def test_a_repeated_stencil_is_not_computed_again_for_each_shift():
    plan = plan_of("y = x\n" + "y = (roll(y, 1) + roll(y, -1)) / 2\n" * 30 + "y", x=(1 << 16,))
    assert sum(len(stage.region.instructions) for stage in plan.stages) < 30 * 33
