"""The generated CUDA against NumPy: at the edges of vectors and blocks, in every layout, and for every kind of sum."""

import itertools

import numpy as np
import pytest

from tcalc.dtypes import DTYPES, FLOAT32, FLOAT64
from tcalc.engine.gpu.cuda import arrangement, geometry
from tcalc.engine.gpu.device import current_gpu
from tcalc.engine.gpu.tiles import tile_kernel
from tcalc.engine.plan import fusion
from tcalc.engine.plan.region import ANY_LAYOUT, Output, single_op
from tcalc.graph.node import OPS
from tcalc.ops.reduce.reductions import SUM
from tests.support import BFLOAT16, CUPY, assert_matches, evaluate

pytestmark = pytest.mark.usefixtures("cupy")


def whole(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def assert_exact(source, wanted, **inputs):
    """Twice, since the double alternates the order in which threads run."""
    for _ in range(2):
        for got, want in zip(evaluate(source, CUPY, **inputs), wanted, strict=True):
            assert_matches(got, want, rtol=0)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, BFLOAT16, np.float32, np.float64], ids=str)
def test_sizes_around_a_vector_and_a_block(dtype):
    for size in (0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 1023, 1024, 1025, 4097, 16385):
        x, y = whole(size, dtype=dtype), whole(size, dtype=dtype, seed=1)
        assert_exact("(x * y + x, x > y)", [x * y + x, x > y], x=x, y=y)


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
def test_views_at_every_offset_leave_their_neighbours_alone(dtype, cupy):
    gpu, x = current_gpu(), whole(80, dtype=dtype)
    kernel = tile_kernel(gpu, single_op(OPS["add"], [DTYPES[dtype]] * 2, DTYPES[dtype], {}))
    on_device = gpu.upload(x)
    for a, b, c in itertools.product((0, 1, 16), (0, 3), (0, 2, 16)):
        out, want = gpu.upload(np.full(80, 99, dtype)), np.full(80, 99, dtype)
        kernel([on_device[a : a + 37], on_device[b : b + 37], out[c : c + 37]], [DTYPES[dtype]] * 3, (37,))
        want[c : c + 37] = x[a : a + 37] + x[b : b + 37]
        assert_matches(out.get(), want, rtol=0)


@pytest.mark.parametrize("shape", [(1, 1), (3, 4), (70, 3), (5, 130), (37, 132), (2, 2052)], ids=str)
def test_rows_by_columns_and_strided(shape):
    x, row, column = whole(*shape), whole(shape[1], seed=1), whole(shape[0], 1, seed=2)
    turned, wide = whole(*shape[::-1], seed=3), whole(shape[0], 2 * shape[1], seed=4)
    want = x * row + column - turned.T * wide[::-1, ::2]
    inputs = {"x": x, "row": row, "column": column, "turned": turned, "wide": wide}
    assert_exact("(x * row + column - turned.T * wide[::-1, ::2],)", [want], **inputs)


@pytest.mark.parametrize("shape", [(3, 5, 2, 8), (2, 11, 3, 131), (67, 2, 9, 2)], ids=str)
def test_every_choice_of_axes_in_one_pass(shape):
    x = whole(*shape)
    choices = [axes for count in range(1, 5) for axes in itertools.combinations(range(4), count) if axes != (3,)]
    source = f"({', '.join(f'sum(x, axis={axes})' for axes in choices)})"
    assert_exact(source, [x.sum(axes) for axes in choices], x=x)


@pytest.mark.parametrize("blocks", [3, 4096])
@pytest.mark.parametrize("shape", [(1, 9001), (9001, 1), (301, 68), (7, 4100), (3000, 3)], ids=str)
def test_broadcast_gradients(shape, blocks, monkeypatch):
    monkeypatch.setattr(geometry, "_BLOCKS", blocks)
    x, row, column = whole(*shape), whole(shape[1], seed=1), whole(shape[0], 1, seed=2)
    wanted = [(x * column).sum(0), (x * row).sum(1, keepdims=True), (x * row * column).sum(), x.max(0)]
    source = "out = x * row * column * k; (grad(out, row), grad(out, column), grad(out, k), max(x, axis=0))"
    assert_exact(source, wanted, x=x, row=row, column=column, k=np.float32(1))


@pytest.mark.parametrize("shape", [(1, 2), (3, 5), (67, 36), (9, 2600), (3, 4, 33)], ids=str)
def test_several_passes_over_each_row_with_sums_down_the_columns(shape):
    x = whole(*shape)
    shifted = x - x.max(-1, keepdims=True)
    y = shifted * shifted.sum(-1, keepdims=True)
    source = "s = x - max(x, axis=-1, keepdims=True); y = s * sum(s, axis=-1, keepdims=True)"
    wanted = [y, y.min(-1), y.astype(np.float64).sum(0), y.max()]
    assert_exact(f"{source}; (y, min(y, axis=-1), sum(float64(y), axis=0), max(y))", wanted, x=x)


@pytest.mark.parametrize("shape", [(5, 3, 3), (67, 2, 5), (131, 9, 1), (70, 16, 8)], ids=str)
@pytest.mark.parametrize("blocks", [3, 4096])
def test_small_matrices_share_a_block(shape, blocks, monkeypatch):
    monkeypatch.setattr(geometry, "_BLOCKS", blocks)
    x = whole(*shape)
    shifted = x - x.max(2, keepdims=True)
    assert_exact("(sum(x, axis=1), max(x, axis=(1, 2)), x + 1)", [x.sum(1), x.max((1, 2)), x + 1], x=x)
    assert_exact("(sum(x - max(x, axis=2, keepdims=True), axis=1),)", [shifted.sum(1)], x=x)


def test_complex_sums_and_products():
    z = (whole(37, 132) + 1j * whole(37, 132, seed=1)).astype(np.complex64)
    wanted = [(z * z).sum(0), z * z.sum(1, keepdims=True), z.sum(), z[:3].prod(0)]
    assert_exact("(sum(z * z, axis=0), z * sum(z, axis=1, keepdims=True), sum(z), prod(z[:3], axis=0))", wanted, z=z)


def test_a_sum_takes_two_launches_and_any_layout_of_its_result():
    gpu, x = current_gpu(), whole(600, 2, 40)
    out = gpu.upload(np.zeros((40, 2, 1))).transpose(2, 1, 0)
    region = single_op(OPS["convert"], [FLOAT32], FLOAT32, {})._replace(outputs=(Output(FLOAT64, ANY_LAYOUT, 0, SUM),))
    tile_kernel(gpu, region)([gpu.upload(x), out], [FLOAT32, FLOAT64], x.shape)
    assert_matches(out.get(), x.sum(0, np.float64, keepdims=True), rtol=0)


def test_sums_are_gathered_wide():
    x = np.ones(3001, np.float32)
    x[0] = 2**24
    assert evaluate("sum(x)", CUPY, x=x) == 2**24 + 3000
    assert evaluate("sum(x, axis=0)", CUPY, x=np.ones((3072, 2), BFLOAT16)).tolist() == [3072, 3072]
    assert evaluate("sum(x)", CUPY, x=np.full(5000, 127, np.int8)) == 635000
    assert evaluate("sum(x)", CUPY, x=np.full(300_000, 0.1)) == pytest.approx(30_000, rel=4e-16)


def test_a_nan_or_an_infinity_survives_a_reduction():
    x = np.zeros((300, 8))
    x[123, 1], x[7, 2] = np.nan, np.inf
    assert_exact("(max(x, axis=0), sum(x, axis=0), min(x))", [x.max(0), x.sum(0), x.min()], x=x)


def test_subnormals_are_kept_and_nothing_is_fused():
    tiny = np.array([1e-45, 3e-42, -1e-39], np.float32)
    assert_exact("(x * 2, sum(x), float64(x))", [tiny * 2, tiny.sum(), tiny.astype(np.float64)], x=tiny)
    near_one = np.full(9, 1 + 2.0**-12, np.float32)
    assert_exact("(x * x - y,)", [np.zeros(9, np.float32)], x=near_one, y=near_one * near_one)


def test_more_operands_than_a_launch_can_pass():
    x = whole(140, 3, 5)
    total = " + ".join(f"x[{index}, :, ::2]" for index in range(140))
    assert_exact(f"({total},)", [x[:, :, ::2].sum(0)], x=x)


AROUND_ROWS = (2, 3, 16, 17, 31, 33, 127, 128, 132, 1023, 1024, 4100, 8192, 16383)
"""The lengths at which a row goes to one thread, to part of a warp, to several warps, and out of registers."""


@pytest.mark.parametrize("columns", [*AROUND_ROWS, 16388, 40000])
@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32, np.float64], ids=str)
def test_rows_of_every_length_with_their_column_sums(columns, dtype, monkeypatch):
    monkeypatch.setattr(fusion, "_FEWEST_DEVICE_ROWS", 0)
    monkeypatch.setattr(geometry, "_FULL_DEVICE", 1024)
    x, w = whole(11, columns, dtype=dtype), whole(columns, dtype=dtype, seed=1)
    shifted = (wide := x.astype(np.float64)) * w.astype(np.float64) - wide.max(1, keepdims=True)
    y = shifted * shifted.sum(1, keepdims=True)
    source = "s = float64(x * w - max(x, axis=1, keepdims=True)); y = s * sum(s, axis=1, keepdims=True)"
    assert_exact(f"{source}; (y, sum(y, axis=0), min(y, axis=1), sum(y))", [y, y.sum(0), y.min(1), y.sum()], x=x, w=w)


@pytest.mark.parametrize("columns", [5, 40, 300, 9000])
def test_the_threads_of_a_row_agree_on_the_sign_of_its_maximum(columns):
    x = np.where(whole(3, columns) > 0, 0.0, -0.0)
    signs = np.signbit(evaluate("max(x, axis=1, keepdims=True) * (x + 1)", CUPY, x=x))
    assert (signs == signs[:, :1]).all()


@pytest.mark.parametrize("shape", [(15, 64), (16, 16), (63, 65), (64, 128), (130, 33), (3, 70, 20)], ids=str)
@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64, np.complex128])
def test_transposes_go_through_squares(shape, dtype):
    x, y, z = (whole(*shape, dtype=dtype, seed=seed) for seed in range(3))
    plain = np.ascontiguousarray(z.mT)
    total = x.mT * y.mT + z.mT - plain
    inputs = {"x": x, "y": y, "z": z, "plain": plain}
    assert_exact("(x.mT * y.mT + z.mT - plain, -x.mT)", [total, -x.mT], **inputs)
    if dtype is not np.complex128:
        assert_exact(
            "(max(x.mT * plain, axis=-2), min(x.mT * plain))", [(x.mT * plain).max(-2), (x.mT * plain).min()], **inputs
        )


def backward(x, axis):
    return np.flip(np.flip(x, axis).cumsum(axis), axis)


@pytest.mark.parametrize("columns", [*AROUND_ROWS, 70001])
def test_scans_within_rows(columns):
    x, g = whole(3, columns, dtype=float), whole(3, columns, dtype=float, seed=1)
    s = (x - x.max(1, keepdims=True)).cumsum(1)
    source = "s = cumsum(x - max(x, axis=1, keepdims=True), 1); (s, s - min(s, axis=1, keepdims=True), cumsum(s, 1))"
    assert_exact(source, [s, s - s.min(1, keepdims=True), s.cumsum(1)], x=x)
    assert_exact("(grad(cumsum(x, 1), x, g),)", [backward(g, 1)], x=x, g=g)
    assert_exact("s = cumsum(x, 1); (s, grad(s, x, s * g))", [x.cumsum(1), backward(x.cumsum(1) * g, 1)], x=x, g=g)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((300_001,), 0), ((2, 270_000), 1), ((127, 5), 0), ((129, 260), 0), ((9000, 3), 0), ((3, 700, 2, 4), 1)],
    ids=str,
)
@pytest.mark.parametrize("tile", [None, 5000])
def test_scans_in_bands(shape, axis, tile):
    x, g = whole(*shape), whole(*shape, seed=1)
    source = f"s = cumsum(x, {axis}); (cumsum(x * g, {axis}), grad(s, x, g), cumprod(int8(x) | 1, {axis}))"
    wanted = (x * g).cumsum(axis), backward(g, axis), (x.astype(np.int8) | 1).cumprod(axis)
    for got, want in zip(evaluate(source, CUPY._replace(tile=tile), x=x, g=g), wanted, strict=True):
        assert_matches(got, want, rtol=0)


@pytest.mark.parametrize("shape", [(3, 127), (3, 128), (1, 129), (700, 130), (5, 2, 1000)], ids=str)
def test_costly_code_has_one_kernel_for_most_sizes(shape, monkeypatch):
    monkeypatch.setattr(arrangement, "_COSTLY", 0)
    monkeypatch.setattr(geometry, "_BLOCKS", 3)
    x, w = whole(*shape), whole(shape[-1], seed=1)
    y = x * w - x.max(-1, keepdims=True)
    assert_exact("(x * x, sum(x * w), sum(x * w, axis=0))", [x * x, (x * w).sum(), (x * w).sum(0)], x=x, w=w)
    source = "y = x * w - max(x, axis=-1, keepdims=True); (cumsum(y, -1), sum(y, axis=0), sum(y))"
    assert_exact(source, [y.cumsum(-1), y.sum(0), y.sum()], x=x, w=w)
