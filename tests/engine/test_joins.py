"""Joins that are fused box by box give what the library's give."""

import numpy as np
import pytest

from tcalc.ops.shape import views
from tests.engine.plans import plan_of
from tests.support import CUPY, PATHS, assert_matches, evaluate

STEPS = [
    "roll({}, 2, 0)",
    "roll({}, -1, 1)",
    "pad({}, ((1, 2), (0, 1)), constant_values=3)[2:-1, 1:]",
    "concatenate([-{0}[:, 3:], {0}[:, :3]], 1)",
    "concatenate([{0}, 2*x, {0}[:0]])[::2]",
    "concatenate([x, {0}], 1)[:, ::-2]",
    "stack([{}, x], -1)[..., 0]",
    "concatenate([{0}.T[:2], softmax({0}.T[2:])]).T",
    "grad(sum({0}[1:-1:2, ::-3]^2), {0})",
    "grad(sum(({0}[1:] - {0}[:-1])^2), {0})",
    "{} * x + x[0]",
    "{0} - sum({0}, axis=0)",
    "{0} / max(abs({0}) + 1)",
    "{0} - max({0}, axis=1, keepdims=True)",
    "{} + concatenate([x[0, :2], x[1, 2:]])",
]


def random_joins(seed):
    rng = np.random.default_rng(seed)
    lines = [f"t{at + 1} = " + rng.choice(STEPS).format(f"t{at}") for at in range(4)]
    return "\n".join(["t0 = x", *lines, "(t4, t2, sum(t3), grad(t4, x, x))"]), rng.standard_normal((6, 7))


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("path, seed", [*(("tiles", n) for n in range(40)), ("c", 0), ("cupy", 1)])
def test_random_joins(path, seed, monkeypatch, request):
    source, x = random_joins(seed)
    want = evaluate(source, x=x)
    monkeypatch.setattr(views, "LEAST_FUSED_JOIN", 0)
    settings = request.getfixturevalue("cupy") and CUPY if path == "cupy" else PATHS[path]._replace(tile=20)
    for got, wanted in zip(evaluate(source, settings, x=x), want, strict=True):
        assert_matches(got, wanted, 1e-10, 1e-10)


def test_a_long_sum_over_a_join():
    x = np.random.default_rng(0).standard_normal(1 << 16).astype("float32")
    got = evaluate("sum((x - roll(x, 3))^2)", PATHS["tiles"]._replace(tile=1 << 14), x=x)
    assert_matches(got, np.sum((x - np.roll(x, 3)) ** 2, dtype="float64"), 1e-7, dtype="float32")


@pytest.mark.parametrize(
    "source, passes",
    [
        ("concatenate([x*2, x + 1], axis=1)", 1),
        ("x - roll(x, 1, 0)", 2),
        ("pad(x, 1) + 1", 3),
        ("o = x*2 + concatenate([-x[:, 2048:], x[:, :2048]], 1); grad(o, x, x)", 1),
        ("grad(sum((x[1:] - x[:-1])^2), x)", 2),
    ],
)
def test_nothing_but_the_result_is_stored(source, passes):
    plan = plan_of(source, x=(4000, 4096))
    assert {buffer for stage in plan.stages for buffer in stage.writes if buffer.size > 4096} == set(plan.results)
    assert sum(max(buffer.size for buffer in stage.writes) > 4096 for stage in plan.stages) == passes
