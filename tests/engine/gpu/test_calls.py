"""The kernels for sorts, selection, gathers, scatters and transforms, and products, at sizes around every boundary."""

import numpy as np
import pytest

import tcalc
from tcalc.engine.gpu.device import current_gpu
from tests.engine.gpu.double.cuda import counted
from tests.engine.gpu.test_kernels import assert_exact, whole
from tests.support import BFLOAT16, CUPY, ON_A_GPU, assert_matches, evaluate, widen

pytestmark = pytest.mark.usefixtures("cupy")


def awkward(shape, dtype):
    """With ties, both zeros, NaNs of both signs, and the ends of the dtype."""
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        special = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, limits.max, limits.min, limits.smallest_subnormal]
    else:
        special = [0, 1] if dtype is bool else [0, np.iinfo(dtype).max, np.iinfo(dtype).min]
    ordinary = (rng.standard_normal(shape) * 50).round(1)
    ordinary = (ordinary if np.dtype(dtype).kind == "f" else ordinary.astype(int)).astype(dtype)
    return np.where(rng.random(shape) < 0.1, rng.choice(np.array(special, dtype), shape), ordinary)


@pytest.mark.parametrize("shape", [(300, 2), (70, 15), (5, 17), (3, 1000), (2, 4096), (2, 4097), (33000,)], ids=str)
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.int64, np.float32, np.float64])
def test_sorts(shape, dtype):
    x = awkward(shape, dtype)
    wanted = [np.sort(x), np.argsort(x, kind="stable"), np.sort(x).T]
    assert_exact("(sort(x), argsort(x), sort(x.T, axis=0))", wanted, x=x)


@pytest.mark.parametrize("shape", [(4096,), (4097,), (3, 5000), (20001,)], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_selection(shape, dtype):
    rng = np.random.default_rng(0)
    halves = rng.permuted(np.broadcast_to(np.where(np.arange(shape[-1]) < shape[-1] // 2, -1e30, 3), shape), axis=-1)
    for x in (rng.standard_normal(shape), whole(*shape), halves, 1 + rng.integers(0, 300, shape) * 2.0**-23):
        x = x.astype(dtype)
        for q in (0, 0.3, 0.5, 1):
            source = f'(quantile(x, {q}, axis=-1, method="lower"), quantile(x, {q}, axis=-1, method="higher"))'
            assert_exact(source, [np.quantile(x, q, -1, method=method) for method in ("lower", "higher")], x=x)


@pytest.mark.parametrize("columns", [1, 3, 8, 130, 1024])
@pytest.mark.parametrize("dtype", [bool, BFLOAT16, np.float32, np.complex128], ids=str)
def test_gathers_are_loads(columns, dtype):
    t, i = whole(9, columns, dtype=dtype), np.random.default_rng(0).integers(-9, 9, (5, 7))
    wanted = [t[i], t.T[:, i], t[::-2][i // 2], t[i].T, t[i][1:, ::2], (t * t)[i] * t[0]]
    assert_exact("(t[i], t.T[:, i], t[::-2][i // 2], t[i].T, t[i][1:, ::2], (t * t)[i] * t[0])", wanted, t=t, i=i)


def test_a_gather_within_rows_and_of_a_gather():
    t, i = whole(40, 64), np.random.default_rng(0).integers(0, 40, 64)
    wanted = [t[i] - t[i].max(1, keepdims=True), t[i[i]], t[:, t.argmax(1)], np.arange(50)[i] * 2]
    source = "(t[i] - max(t[i], axis=1, keepdims=True), t[i[i]], t[:, argmax(t, axis=1)], int64(arange(50))[i] * 2)"
    assert_exact(source, wanted, t=t, i=i)


@pytest.mark.parametrize(
    "bad", [np.int64(9), np.int8(-10), np.uint64(2**63), np.float32(1.5), np.float64(np.nan)], ids=str
)
def test_a_bad_index_is_an_error_in_a_warm_call_too(cupy, bad):
    t, index = whole(9, 4), np.zeros(700, bad.dtype)
    there = {"t": cupy.asarray(t), "i": cupy.asarray(index)}
    for _ in range(3):
        tcalc.evaluate("t[i] * 2", there, engine="cupy")
    index[-1] = bad
    with pytest.raises(tcalc.TcalcError) as on_the_cpu:
        evaluate("t[i] * 2", t=t, i=index)
    with pytest.raises(type(on_the_cpu.value)) as on_the_gpu:
        tcalc.evaluate("t[i] * 2", there | {"i": cupy.asarray(index)}, engine="cupy")
    assert str(on_the_gpu.value) == str(on_the_cpu.value)
    assert_matches(tcalc.evaluate("t[i] * 2", there, engine="cupy").get(), t[[0] * 700] * 2, rtol=0)


@pytest.mark.parametrize("count", [1, 255, 1025, 5000])
@pytest.mark.parametrize(("before", "after"), [((), ()), ((2,), (3,)), ((), (8,)), ((), (520,))])
def test_scatters_with_short_and_long_runs(count, before, after):
    rng = np.random.default_rng(0)
    i = np.where(rng.random(count) < 0.7, 4, rng.integers(0, 11, count))
    terms, want = whole(*before, count, *after), np.zeros((*before, 12, *after), np.float32)
    start = want.copy()
    np.add.at(want, (*[slice(None)] * len(before), i), terms)
    assert_exact(f"(index_add(start, {len(before)}, i, terms),)", [want], start=start, i=i, terms=terms)


def test_a_scatter_adds_wide_and_rounds_once():
    g = np.ones((3001, 2), BFLOAT16)
    found = evaluate("grad(t[i], t, g)", CUPY, t=np.ones((2, 2), BFLOAT16), i=np.zeros(3001, int), g=g)
    assert found.tolist() == [[3008, 3008], [0, 0]]


@pytest.mark.parametrize("length", [8, 16, 32, 64, 128, 256, 512, 1000, 1024, 2048, 4096, 8192])
def test_a_transform_of_complex64_is_rounded_once(length):
    rng = np.random.default_rng(0)
    z = (rng.standard_normal((3, length)) + 1j * rng.standard_normal((3, length))).astype(np.complex64)
    z[1] += 1e4
    z[2] *= 1e-41
    source = '(fft(z), ifft(z), fft(z.T, axis=0, norm="ortho").T, ifft(z, norm="forward"))'
    wide = widen(z)
    wanted = np.fft.fft(wide), np.fft.ifft(wide), np.fft.fft(wide, norm="ortho"), np.fft.ifft(wide, norm="forward")
    for got, want in zip(evaluate(source, CUPY, z=z), wanted, strict=True):
        assert_matches(got, want, 1.3e-7, 1.5e-45, np.complex64)
    assert_matches(evaluate("ifft(z)", CUPY, z=np.full(length, 3e38, np.complex64))[0], np.complex64(3e38), 1e-7)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, BFLOAT16, np.float32, np.float64, np.complex64], ids=str)
@pytest.mark.parametrize(
    "source",
    [
        "a[0, 0] @ b[0, 0].T",
        "a[0, 0].T @ b[0, 0, :, 1:]",
        "a[0, 0, ::-1, ::2] @ b[0, 0, :3]",
        "a @ b.mT",
        "a[:, :1] @ b[0].mT",
        "a[::-1, 1:] @ b[:, :2].mT",
        "a[0, 0] @ b[0, 0, 0]",
        "a[0, 0, 0] @ b[0, 0, 0]",
        "a[0, 0, :, 0] @ b",
        "a.reshape(-1, 1, 2) @ b.reshape(-1, 2, 1)",
        "a.reshape(-1, 2, 2) @ b.reshape(-1, 2, 2).mT",
        "broadcast_to(a[0, 0, 0], (4, 6)) @ b[0, 0].T",
    ],
)
def test_products_in_every_layout(source, dtype):
    a, b = whole(20, 3, 5, 6, dtype=dtype), whole(20, 3, 5, 6, dtype=dtype, seed=1)
    assert_matches(evaluate(source, CUPY, a=a, b=b), evaluate(source, a=a, b=b), rtol=0)


@pytest.mark.parametrize("tile", [None, 600])
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16], ids=str)
def test_a_half_product_is_rounded_once(dtype, tile):
    a = np.ones((3, 6000), dtype)
    a[:, 3001:] = -1
    assert (evaluate("a @ b", CUPY._replace(tile=tile), a=a, b=np.ones((6000, 2), dtype)) == 2).all()


@pytest.mark.skipif(ON_A_GPU, reason="it reads the double's counters")
@pytest.mark.parametrize(
    ("source", "on_tensor_cores"),
    [
        ("a @ a.T", 1),
        ("linear(a, a, a[:, 0])", 1),
        ("grad(a @ b, a, a[:, :8]), grad(a @ b, b, a[:, :8])", 2),
        ("float32(a) @ float32(b)", 0),
        ("a @ float16(b)", 0),
        ("softmax(float32(a)) @ b", 0),
    ],
)
def test_only_products_of_one_half_type_go_to_the_tensor_cores(source, on_tensor_cores):
    inputs = {"a": whole(8, 16, dtype=BFLOAT16), "b": whole(16, 8, dtype=BFLOAT16)}
    with counted() as counts:
        got = evaluate(f"({source},)", CUPY, **inputs)
    assert counts.half_products == on_tensor_cores
    for ours, theirs in zip(got, evaluate(f"({source},)", **inputs), strict=True):
        assert_matches(ours, theirs, 1e-6, 1e-6)


def test_a_gpu_without_bfloat16_multiplies_in_float32(monkeypatch):
    a = whole(8, 16, dtype=BFLOAT16)
    monkeypatch.setattr("tcalc.engine.gpu.products._FIRST_WITH_BFLOAT16", current_gpu().architecture + 1)
    with counted() as counts:
        assert_matches(evaluate("a @ a.T", CUPY, a=a), evaluate("a @ a.T", a=a), rtol=0)
    assert not counts.half_products
