"""Data that is on the device stays there, and the work takes few launches and waits. The double counts them."""

import numpy as np
import pytest

import tcalc
from tcalc.api.devices import placed
from tcalc.api.tensors import store_of
from tcalc.diagnose import scan
from tcalc.diagnose.summary import summarize
from tcalc.engine.gpu import placement
from tcalc.engine.gpu.device import Gpu, current_gpu
from tests.engine import test_loops
from tests.engine.gpu.double.cuda import MEMORY, Stream, counted
from tests.engine.gpu.listing import launches_of
from tests.support import BFLOAT16, CUPY, ON_A_GPU, assert_matches, evaluate, run

pytestmark = pytest.mark.usefixtures("cupy")
on_the_double = pytest.mark.skipif(ON_A_GPU, reason="it reads the double's counters")
X, Y = np.random.default_rng(0).integers(1, 9, (2, 96, 64)).astype(np.float32)
CONSTANTS = 4096
"""Bytes: what a program's kernels are sent once."""


def up(array):
    return current_gpu().cupy.asarray(array)


def compiled(source, **inputs):
    return tcalc.compile(source, {name: (a.shape, a.dtype) for name, a in inputs.items()}, engine="cupy")


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, BFLOAT16, np.float32, np.complex128], ids=str)
def test_device_arrays_in_any_strides_give_device_arrays(cupy, dtype):
    x = (X[:9, :12] - 1).astype(dtype)
    there = up(x)
    for view in (lambda a: a, lambda a: a.T, lambda a: a[::-2, 3:], lambda a: a[4, 5], lambda a: a[:0]):
        same, square = tcalc.evaluate("(x, x * x)", {"x": view(there)}, engine="cupy")
        assert isinstance(same, cupy.ndarray) and (not same.size or same.data.ptr != view(there).data.ptr)
        assert_matches(same.get(), view(x), rtol=0)
        assert_matches(square.get(), view(x) * view(x), rtol=0)


def test_inputs_from_both_sides_and_results_of_every_kind(cupy):
    inputs = {"weights": {"a": up(X), "b": Y}, "k": 2}
    dense, number, sparse = tcalc.evaluate(
        '(weights["a"] * weights["b"] * k, 3, sparse(eye(2)))', inputs, engine="cupy"
    )
    assert np.array_equal(dense.get(), 2 * X * Y) and number.get() == 3 and sparse.nnz == 2
    assert type(tcalc.evaluate("x + 1", {"x": X}, engine="cupy")) is np.ndarray
    assert np.array_equal(tcalc.evaluate("x + 1", {"x": up(X)}), X + 1)


def test_any_byte_but_0_is_true():
    mask = up(np.array([0, 1, 2, 255], np.uint8)).view(bool)
    assert tcalc.evaluate("sum(m)", {"m": mask[::-1]}, engine="cupy").get() == 3


@on_the_double
@pytest.mark.parametrize(
    ("source", "launches"),
    [
        ("p = x^y; (p, grad(p, x), grad(p, y))", 1),
        ("s = softmax(x); (s, grad(s, x, y))", 1),
        ("(lgamma(x), digamma(x), i0e(x), erfinv(1 / x), gamma(x))", 1),
        ("z = complex(x, y); z*z + z / exp(z)", 1),
        ("z = complex(x, y); sum(z * z, axis=1)", 1),
        ("z = complex(x, y); abs(sqrt(z*z + z) * z - 1)", 3),
        ("exp(-cumsum(x * y + 1, axis=1) / 99) * x", 3),
        ("sort(x * y, axis=1) + 1", 3),
        ("argmax(x, axis=0)", 5),
        ("x @ y.T", 1),
        ("concatenate([x * 2, y + 1], axis=1)", 4),
        ("sum(sliding_window_view(x, 3, axis=1), axis=-1)", 1),
    ],
)
def test_a_compiled_program_neither_copies_nor_waits(source, launches):
    program, inputs = compiled(source, x=X, y=Y), {"x": up(X), "y": up(Y)}
    program(inputs)
    with counted() as counts:
        got = program(inputs)
    assert (counts.bytes_in, counts.bytes_out, counts.waits) == (0, 0, 0) and counts.launches <= launches
    want = evaluate(source, x=X, y=Y)
    for a, b in zip(*(each if isinstance(each, tuple) else [each] for each in (got, want)), strict=True):
        assert_matches(a.get(), b, 1e-5, 1e-6)


@on_the_double
@pytest.mark.parametrize("source", ["x @ x.T", "sum(x * x, axis=0)", "max(x * 1e-42, axis=0)"])
def test_tiles_and_blocks_are_summed_on_the_device(source):
    tiled, there = CUPY._replace(tile=100, threads=3), up(X[:48, :24])
    want = evaluate(source, x=X[:48, :24])
    with counted() as counts:
        assert_matches(evaluate(source, tiled, x=X[:48, :24]), want, 1e-4, 1e-5 * abs(want).max())
    assert counts.bytes_out == want.nbytes
    with counted() as counts, placed("cupy", there):
        got = evaluate(source, tiled, x=there)
    assert counts.bytes_out == 0 and counts.bytes_in < CONSTANTS
    assert_matches(got.get(), want, 1e-4, 1e-5 * abs(want).max())


@on_the_double
@pytest.mark.parametrize("number", [0, 3, 4, 8])
def test_blocks_of_rows_are_summed_on_the_device(number):
    source, _, inputs = test_loops.case(number)
    there = {name: up(array) for name, array in inputs.items()}
    with counted() as counts, placed("cupy", there):
        results = evaluate(source, CUPY._replace(tile=40), **there)
    assert counts.bytes_out == 0
    for got, want in zip(results, evaluate(source, **inputs), strict=True):
        assert_matches(got.get(), want, 1e-10, 1e-11)


@on_the_double
def test_evaluate_in_a_loop_neither_copies_nor_waits():
    for scale in range(4):
        x = up(X * scale)
        with counted() as counts:
            got = tcalc.evaluate("x * 3 + x", {"x": x}, engine="cupy")
        assert np.array_equal(got.get(), X * scale * 4)
    assert (counts.bytes_in, counts.bytes_out, counts.waits, counts.launches) == (0, 0, 0, 1)


@on_the_double
def test_the_factors_of_a_product_go_up_once(monkeypatch):
    monkeypatch.setattr(placement, "_LIBRARY_TILE", 2048)
    monkeypatch.setattr(placement, "_SMALL", 0)
    with counted() as counts:
        assert_matches(evaluate("x @ y.T", CUPY, x=X, y=Y), X @ Y.T, rtol=0)
    assert counts.products > 1 and counts.bytes_in == X.nbytes + Y.nbytes and counts.bytes_out == 96 * 96 * 4


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("sum(x, axis=1)", (1 << 22, 3, 3)),
        ("x / sum(x, axis=1, keepdims=True)", (1 << 22, 3)),
        ("softmax(x)", (8, 128256)),
        ("softmax(x)", (4096, 4096)),
    ],
)
def test_launches_fill_a_large_gpu(source, shape):
    """An H100 has 132 multiprocessors."""
    large = [launch for launch in launches_of(source, x=shape) if launch.bytes > 10**6]
    assert large and all(132 * 256 <= each.blocks * each.threads <= np.prod(shape) / 2 for each in large)


def test_few_long_rows():
    x = np.random.default_rng(0).standard_normal((2, 16400), np.float32)
    for got, want in zip(*(evaluate("s = softmax(x); (s, grad(s, x, x))", *e, x=x) for e in ([CUPY], [])), strict=True):
        assert_matches(got, want, 1e-5, 1e-9)


@on_the_double
def test_other_programs_on_the_gpu_change_no_sum_without_a_note(cupy, monkeypatch):
    x = np.random.default_rng(0).standard_normal((256, 256))
    monkeypatch.setattr(MEMORY, "capacity", MEMORY.used + (24 << 20))
    monkeypatch.setattr(current_gpu(), "capacity", lambda: 24 << 20)
    alone = tcalc.evaluate("sum(x * x, axis=0)", {"x": x}, engine="cupy")
    others = [cupy.empty(16 << 20, "uint8")]
    assert tcalc.evaluate("sum(x * x, axis=0)", {"x": x}, engine="cupy").tobytes() == alone.tobytes()
    others.append(cupy.empty(15 << 19, "uint8"))
    with pytest.warns(RuntimeWarning, match="short of free memory"):
        assert_matches(tcalc.evaluate("sum(x * x, axis=0)", {"x": x}, engine="cupy"), alone)


@on_the_double
def test_work_follows_the_callers_stream_and_device(cupy):
    stream = Stream(non_blocking=True)
    stream.is_callers = True
    with cupy.cuda.Device(1):
        x = up(X)
    total = tcalc.evaluate("sum(x, axis=0)", {"x": x}, engine="cupy")
    assert total.device.id == 1 and np.array_equal(total.get(), X.sum(0))
    with stream, placed("cupy", busy := up(X) * 2):
        got = evaluate("x + y", CUPY._replace(tile=1000, threads=3), x=busy, y=Y)
        assert np.array_equal(got.get(), 2 * X + Y)


@on_the_double
def test_a_program_on_host_arrays_follows_the_current_device(cupy):
    program = compiled("sum(x * 3, axis=0)", x=X)
    for number in (0, 1, 0):
        with cupy.cuda.Device(number):
            assert np.array_equal(program({"x": X}), 3 * X.sum(0))


@pytest.mark.parametrize("dtype", [bool, np.int64, np.uint64, np.float16, BFLOAT16, np.float32, np.complex64], ids=str)
def test_diff_gives_the_report_of_the_host(dtype):
    ref = (X[:20] * Y[:20] - 1).astype(dtype)
    wrong = ref.copy()
    wrong[3, 5:9] = 0
    others = [ref, wrong, np.zeros_like(ref), ref[::-1], ref.astype(np.complex128 if dtype is np.complex64 else float)]
    for got in others:
        want = tcalc.diff(got, ref)
        assert str(tcalc.diff(up(got), up(ref))) == str(tcalc.diff(got, up(ref))) == str(want)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, BFLOAT16, np.float64, np.complex64], ids=str)
def test_a_summary_is_that_of_the_host(dtype):
    x = (X[:20] * Y[:20] - 1).astype(dtype)
    odd = x.copy()
    if np.dtype(dtype).kind not in "biu":
        odd[3, 5], odd[2, 7:9], odd[9, 9] = np.nan, -np.inf, np.nan
    for array in (x, odd, odd.T[::2], np.ones_like(x), x[:0], odd[2, 7:9]):
        with placed("cupy", there := up(array)):
            got, want = (summarize(store_of("x", each)) for each in (there, array))
        assert got._replace(mean=0, std=0) == want._replace(mean=0, std=0)
        assert (got.mean or 0, got.std or 0) == pytest.approx((want.mean or 0, want.std or 0), rel=1e-14)


@on_the_double
def test_summaries_compile_few_kernels_and_for_small_tensors_none(monkeypatch):
    compiled, load = set(), Gpu.load
    monkeypatch.setattr(Gpu, "load", lambda gpu, *sources: (compiled.update(sources), load(gpu, *sources))[1])
    monkeypatch.setattr(scan, "WORTH_A_DEVICE", 1 << 18)
    for shape, most in (((300, 200), 0), ((600, 500), 10), ((700, 501), 10)):
        with (
            placed("cupy", there := up(np.random.default_rng(0).standard_normal(shape, np.float32))),
            counted() as counts,
        ):
            summarize(store_of("x", there))
        assert len(compiled) <= most and counts.launches <= most


def test_diff_sees_subnormals_nans_and_the_last_bit_of_an_integer():
    tiny, large = np.array([1e-45, 3e-42, np.nan, np.inf], np.float32), np.array([2**60 + 1])
    for got, ref in ((tiny * 2, tiny), (tiny, tiny), (tiny[::-1], tiny), (large, large.astype(float))):
        assert tcalc.diff(up(got), up(ref), atol=0).json == tcalc.diff(got, ref, atol=0).json


@on_the_double
def test_a_diff_that_passes_brings_down_only_statistics():
    ref = np.tile(X, (8, 2))
    got, ref = up(ref * np.float32(1 + 2**-23)), up(ref)
    with counted() as counts:
        tcalc.assert_close({"a": got}, {"a": ref})
    assert counts.bytes_out < 70_000 < ref.nbytes / 5 and counts.bytes_in == 0


@on_the_double
def test_the_variables_of_the_repl_stay_on_the_device():
    np.save("x.npy", X)
    lines = "x = load('x.npy')\ny = x * x\nz = y - mean(y, axis=0)\nsum(z + x)\n:vars\n:engine numpy\nsum(y)\n"
    with counted() as counts:
        output = run("--engine", "cupy", stdin=lines).stdout
    assert output.count("on the GPU") >= 3 and f"{(X * X).sum():.0f}" in output.splitlines()[-1]
    assert X.nbytes <= counts.bytes_in < X.nbytes + CONSTANTS
