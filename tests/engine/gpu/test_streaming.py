"""Tiles through pinned buffers, and what stays on the device."""

import gc

import numpy as np
import pytest

from tests.engine import random_programs as programs
from tests.engine.gpu.double.cuda import COUNTS, MEMORY
from tests.support import CUPY, ON_A_GPU, assert_matches, evaluate, run, widen

pytestmark = pytest.mark.usefixtures("cupy")
on_the_double = pytest.mark.skipif(ON_A_GPU, reason="it reads the double's counters")
X = np.random.default_rng(0).integers(-4, 5, (300, 200)).astype(np.float32)


@pytest.fixture
def small_gpu(cupy, monkeypatch):
    """One with 1 MB to spare."""
    gc.collect()
    if ON_A_GPU:
        pool = cupy.get_default_memory_pool()
        pool.free_all_blocks()
        pool.set_limit(pool.total_bytes() + 2**20)
        yield
        pool.set_limit(0)
    else:
        monkeypatch.setattr(MEMORY, "capacity", MEMORY.used + 2**20)
        yield


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_in_tiles_give_the_same_bits_on_any_number_of_streams(seed):
    source, inputs, last = programs.random_program(
        seed, programs.FLOATS[:1], programs.SMOOTH_UNARY, programs.SMOOTH_BINARY
    )
    source += f"\n({', '.join(last)}, grad({last[-1]}, a), grad({last[-1]}, b))"
    one, many = (evaluate(source, CUPY._replace(tile=96, threads=threads), **inputs) for threads in (1, 3))
    assert [array.tobytes() for array in one] == [array.tobytes() for array in many]
    for got, want in zip(many, evaluate(source, **inputs), strict=True):
        assert_matches(got, want, 1e-11, 1e-11 * np.abs(widen(want)).max(initial=1))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
def test_products_and_sums_in_tiles(dtype):
    x = X[:23, :17].astype(int).astype(dtype)
    source = "(x @ x.T, x[0] @ x[1], sum(x, axis=0), sum(x * x, axis=1, keepdims=True) * x, sum(x))"
    for got, want in zip(evaluate(source, CUPY._replace(tile=60), x=x), evaluate(source, x=x), strict=True):
        assert_matches(got, want, rtol=0)


@pytest.mark.parametrize("order", ["C", "F"])
def test_files_larger_than_the_device(order, small_gpu):
    x = np.tile(X, (4, 2))
    np.save("x.npy", np.asarray(x, order=order))
    run("y = x * x; y - max(y, axis=0) + x[::-1]", "x=x.npy", "-o", "out.npy", "--engine", "cupy", "--threads", 3)
    assert_matches(np.load("out.npy"), x * x - (x * x).max(0) + x[::-1], rtol=0)


def test_what_cannot_stream_runs_out_of_memory_in_words(small_gpu):
    np.save("x.npy", np.tile(X, (4, 2)))
    message = run("sort(x.reshape(-1))", "x=x.npy", "-o", "out.npy", "--engine", "cupy", status=2).stderr
    assert "the GPU ran out of memory" in message and "--engine numpy" in message


@on_the_double
def test_an_input_goes_up_once_and_only_results_come_down():
    source = "y = x - mean(x, axis=0); sum(concatenate([y, x]).T @ concatenate([x, y]), axis=0)"
    want = evaluate(source, x=X)
    evaluate("sum(arange(3))", CUPY)
    up, down = COUNTS.bytes_in, COUNTS.bytes_out
    assert_matches(evaluate(source, CUPY, x=X), want, rtol=0, atol=0.1)
    assert X.nbytes <= COUNTS.bytes_in - up < X.nbytes + 1000
    assert COUNTS.bytes_out - down == want.nbytes


@on_the_double
def test_buffers_are_reused_and_a_shared_row_is_sent_once_for_each():
    evaluate("sum(arange(3))", CUPY)
    allocations, up = COUNTS.pinned_allocations, COUNTS.bytes_in
    got = evaluate("x * row", CUPY._replace(tile=2000, threads=3), x=X, row=X[0])
    assert_matches(got, X * X[0], rtol=0)
    assert COUNTS.pinned_allocations - allocations <= 3 * 3
    assert COUNTS.bytes_in - up <= X.nbytes + 3 * X[0].nbytes
