"""Stages that run together, a block of rows at a time."""

import numpy as np
import pytest

from tcalc.engine import Settings
from tcalc.engine.plan import rematerialising
from tcalc.engine.plan.stages import LoopStage
from tests.engine.plans import as_if_large, plan_of
from tests.support import CUPY, PATHS, assert_matches, evaluate, run

ATTENTION = "o = softmax(q @ swapaxes(k, -1, -2) / 3) @ v; (o, grad(o, q, o), grad(o, k, o), grad(o, v, o))"
# Each has a loop under tiles of 40 elements. A prime number of rows leaves a shorter last block.
PROGRAMS = [
    (ATTENTION, {"q": (67, 2), "k": (40, 2), "v": (40, 2)}),
    (ATTENTION, dict.fromkeys("qkv", (2, 41, 2))),
    ("o = tanh(x @ a + c) @ b; (o, grad(o, a), grad(o, c))", {"x": (101, 2), "a": (2, 16), "c": (16,), "b": (16, 3)}),
    ("h = x[::-1] @ a; (h * 2, sum(h), max(h, axis=0), min(h, axis=1))", {"x": (101, 2), "a": (2, 16)}),
    ("h = exp(x @ a); (h @ a.T, h - mean(h, axis=0))", {"x": (101, 2), "a": (2, 16)}),
    ("(t[argsort(i) % 7] * 2,)", {"t": (7, 9), "i": (190,)}),
    ("(sort(x, axis=0), abs(fft(x, axis=0)))", {"x": (5, 301)}),
    ("(inv(a + 9*eye(3)), svd(a)[1])", {"a": (101, 3, 3)}),
    ("o = conv2d(x, w, padding=1); (o, grad(o, x, o), grad(o, w, o))", {"x": (7, 2, 4, 4), "w": (2, 2, 3, 3)}),
]


def case(number):
    source, shapes = PROGRAMS[number]
    rng = np.random.default_rng(number)
    return source, shapes, {name: rng.standard_normal(shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    "path, number", [*(("tiles", n) for n in range(len(PROGRAMS))), ("c", 0), ("cupy", 2), ("cupy", 5)]
)
def test_blocks_give_what_whole_arrays_give(path, number, request):
    source, shapes, inputs = case(number)
    settings = (request.getfixturevalue("cupy") and CUPY if path == "cupy" else PATHS[path])._replace(tile=40)
    plan = str(plan_of(source, settings._replace(tile=20), **shapes))
    assert "loop" in plan or "gather_at" in plan  # on a GPU, what is gathered needs no buffer at all
    for got, want in zip(evaluate(source, settings, **inputs), evaluate(source, **inputs), strict=True):
        assert_matches(got, want, 1e-10, 1e-11)


def test_threads_change_no_bit():
    source, _, inputs = case(1)
    one, many = (evaluate(source, Settings(jit="never", tile=40, threads=n), **inputs) for n in (1, 7))
    assert [array.tobytes() for array in one] == [array.tobytes() for array in many]


def test_attention_is_one_loop():
    assert str(plan_of("softmax(q @ q.T) @ q", q=(4096, 8))).splitlines() == [
        "out0 = loop[32](in0)",
        "    t0 = fused[matmul](in0)",
        f"    t1 = {plan_of('softmax(x)', x=(9, 9)).stages[0]}(t0); free t0",
        "    out0 = fused[matmul](t1, in0); free t1",
    ]


@pytest.mark.parametrize(
    "source, shapes",
    [
        (ATTENTION, dict.fromkeys("qkv", (2, 3, 8192, 32))),
        ("o = conv2d(x, w, padding=1); (grad(o, x, o), grad(o, w, o))", {"x": (32, 64, 56, 56), "w": (64, 64, 3, 3)}),
        ("y = x\n" + "y = tanh(y) + x\n" * 300 + "grad(y, x)", {"x": (1 << 22,)}),
    ],
    ids=["attention", "convolution", "chain"],
)
def test_nothing_is_held_that_is_larger_than_an_operand(source, shapes):
    plan, largest = plan_of(source, **shapes), max(map(np.prod, shapes.values()))
    held = [buffer for stage in plan.nested_stages() for buffer in stage.writes]
    assert max(buffer.size for buffer in held) <= largest
    assert sum(buffer.size for stage in plan.stages for buffer in stage.writes) <= 5 * largest


def test_the_gradient_of_a_chain_computes_each_step_once():
    plan = plan_of("y = x\n" + "y = tanh(y) + x\n" * 300 + "grad(y, x)", x=(1000,))
    assert 300 <= str(plan).split().count("tanh") + str(plan).count("[tanh ") <= 330


def test_a_product_with_a_large_second_operand_is_left_whole():
    plan = plan_of("tanh(a @ a)", a=(2048, 2048))
    assert not any(isinstance(stage, LoopStage) for stage in plan.stages)


def test_short_rows_are_assembled_before_they_are_written(monkeypatch):
    from tcalc.storage import OpenFile

    x, calls, write = np.arange(3e5), [], OpenFile.write_from
    np.save("x.npy", x)
    monkeypatch.setattr(OpenFile, "write_from", lambda *arguments: calls.append(write(*arguments)))
    run("stack([x, -x, x + 1], -1)", "x=x.npy", "-o", "o.npy", "--memory", "4MB", "--jit", "never")
    assert_matches(np.load("o.npy"), np.stack([x, -x, x + 1], -1))
    assert len(calls) < 200


ATTENTION = "p = softmax(q @ k.mT); o = p @ v; loss = norm(o); (grad(loss, q), grad(loss, k), grad(loss, v))"


def test_scores_are_computed_again_where_no_loop_can_hold_both_passes():
    plan = plan_of(ATTENTION, **dict.fromkeys("qkv", (8, 4096, 64)))
    assert max(buffer.size for stage in plan.stages for buffer in stage.writes) == 8 * 4096 * 64


@pytest.mark.parametrize("shape", [(101, 4), (3, 64, 4)])
def test_what_is_computed_again_has_the_same_bits(shape, monkeypatch):
    verdicts, verify = [], rematerialising._have_equal_blocks
    monkeypatch.setattr(rematerialising, "_have_equal_blocks", lambda *a: verdicts.append(verify(*a)) or verdicts[-1])
    inputs = dict(zip("qkv", np.random.default_rng(0).standard_normal((3, *shape)), strict=True))
    settings = Settings(jit="never", tile=100)
    for got, want in zip(evaluate(ATTENTION, settings, **inputs), evaluate(ATTENTION, **inputs), strict=True):
        assert_matches(got, want, 1e-9, 1e-13)
    source = "p = softmax(q @ k.mT); top = max(p, axis=-2, keepdims=True); sum(p == top, axis=-2)"
    assert (evaluate(source, settings, **inputs) == 1).all()
    assert verdicts[0]


def test_a_loop_takes_every_writer_of_a_join_that_it_reads():
    source = "p = avg_pool1d(a, 3, 2, 1).repeat(2, axis=1); m = max_pool1d(p + e, 3, 1, 1); y = m - mean(p, axis=0)"
    source += "; (y, m, grad(y, a, e))"
    inputs = dict(zip("ae", np.random.default_rng(0).standard_normal((2, 64, 16)), strict=True))
    with as_if_large():
        found = evaluate(source, Settings(jit="never", tile=50), **inputs)
    for got, want in zip(found, evaluate(source, **inputs), strict=True):
        assert_matches(got, want, 1e-9, 1e-13)


def test_a_product_is_not_computed_again_in_blocks_of_another_size():
    """Blocks must outweigh what each of them reads whole, and BLAS might round taller ones otherwise."""

    def products(columns):
        plan = plan_of("p = q @ k.mT; max((p * max(p)) @ v)", q=(8192, 64), k=(8192, 64), v=(8192, columns))
        return str(plan).count("matmul")

    assert (products(64), products(1024)) == (3, 2)
