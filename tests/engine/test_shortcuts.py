"""What only a CPU does: selection, library routines and their C. They start at sizes that the samples do not reach."""

import numpy as np
import pytest
import scipy.sparse

import tcalc
from tcalc.engine import Settings
from tcalc.engine.kernels.c.routines import COMPILED
from tcalc.engine.kernels.library import HOST
from tests.engine.plans import plan_of
from tests.support import CUPY, assert_matches, evaluate

RNG = np.random.default_rng(0)
WAYS = {"eager": Settings(jit="never"), "compiled": Settings(jit="always"), "plain": Settings(memory=1 << 27)}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def with_ties(dtype, *shape):
    x = RNG.integers(-40, 40, shape).astype(dtype)
    if x.dtype.kind == "f":
        x[RNG.random(shape) < 0.05] = np.nan
        x[1, 3:] = np.nan
    return x


@pytest.mark.parametrize(
    "source, stage",
    [
        ("topk(x, 5)[1]", "order_part"),
        ("partition(x, 9)[:, 9]", "sorted_part"),
        ("sort(x, descending=True)[:, :3]", "sorted_part"),
        ("rfft(x)", "rfft"),
        ("inv(x[:, :64])", "small_inverse"),
        ("solve(x[:, :64], x[:, 0])", "small_solve"),
        ("det(reshape(x, (-1, 4, 4)))", "many_determinants"),
        ("convolve(x[0], x[1, :9])", "correlate"),
        ("y = x * 1; y[:, ::2] = 0; y", "put_box"),
        ("isin(int64(x), [1, 2])", "look_up"),
    ],
)
def test_only_a_cpu_with_room_takes_a_shortcut(source, stage, cupy):
    taken = [stage in str(plan_of(source, way, x=(64, 1000))) for way in (Settings(), CUPY, WAYS["plain"])]
    assert taken == [True, False, False]


@pytest.mark.parametrize("share_of_nan", [0, 0.002, 0.999])
@pytest.mark.parametrize("part", [slice(1), slice(40), slice(-1, None), slice(-40, None)])
def test_the_ends_of_the_order_of_long_lines(part, share_of_nan):
    x = RNG.integers(-400, 400, (6, 1100)).astype("float32")
    x[0], x[1], x[2] = np.sort(x[0]), -np.sort(x[1]), 3
    x[RNG.random(x.shape) < share_of_nan] = np.nan
    for lines in (x, x[:, ::-1]):
        assert np.array_equal(HOST.order_part(lines, 1, range(1100)[part]), np.argsort(lines, kind="stable")[:, part])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int64"])
@pytest.mark.parametrize("part", [":1", ":7", "-1:", "-7:", "5", "100:120", "-3:-20:-4", "290:", "8:1:-1"])
def test_a_slice_of_a_sort(dtype, part):
    x = with_ties(dtype, 9, 300)
    for function, order in (("sort", np.sort(x)), ("argsort", np.argsort(x, kind="stable"))):
        want = eval(f"order[:, {part}]", {"order": order})
        np.testing.assert_array_equal(evaluate(f"{function}(x)[:, {part}]", x=x), want)
        np.testing.assert_array_equal(evaluate(f"{function}(x.T, axis=0)[{part}]", x=x), want.T)


@pytest.mark.parametrize("largest", [True, False])
def test_topk_keeps_the_order_of_ties(largest):
    x = with_ties("float32", 9, 300)
    found = evaluate(f"tuple(topk(x, 20, largest={largest}))", x=x)
    for got, want in zip(found, evaluate(f"tuple(topk(x, 20, largest={largest}))", WAYS["plain"], x=x), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64"])
def test_the_order_of_long_lines_is_stable(dtype):
    for x in (with_ties(dtype, 3, 2000), RNG.permutation(5000).astype(dtype), np.array([0.0, -0.0] * 2000, dtype)):
        np.testing.assert_array_equal(evaluate("argsort(x)", x=x), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_the_compiled_search(dtype, side):
    values = with_ties(dtype, 3, 41)
    for length in (1, 2, 3, 64, 100):
        table = np.sort(with_ties(dtype, 2, length)[0])
        np.testing.assert_array_equal(COMPILED.searchsorted(table, values.T, side), table.searchsorted(values.T, side))


def test_a_compiled_polynomial_has_numpys_bits():
    x, terms = RNG.standard_normal(1001), RNG.standard_normal(30).tolist()
    assert COMPILED.polynomial(x, terms).tobytes() == HOST.polynomial(x, terms).tobytes()


@each_way
@pytest.mark.parametrize("dtype, columns", [("float32", 20), ("float64", 1), ("complex64", 9), ("int64", 9)])
def test_sparse_products(way, dtype, columns):
    a = (100 * scipy.sparse.random_array((300, 200), density=0.2, rng=RNG)).astype(dtype)
    b = RNG.integers(-9, 9, (200, columns)).astype(dtype)
    assert_matches(evaluate("a @ b", way, a=a.tocsc(), b=b), a.toarray() @ b, 1e-5, 1e-2)


@pytest.mark.parametrize(
    "dtype, high", [("int8", 127), ("int32", 2**20), ("int64", 2**23), ("int64", 2**40), ("bool", 2)]
)
def test_integer_products_are_exact_and_wrap(dtype, high):
    a, b = RNG.integers(-high if high > 2 else 0, high, (2, 40, 40)).astype(dtype)
    assert_matches(evaluate("a @ b", a=a, b=b), a @ b)


@each_way
@pytest.mark.parametrize("order", [1, 3, 8])
def test_a_stack_of_tame_and_wild_matrices(way, order):
    """Scaling by powers of two is exact, so the answers for the wild ones follow from those for the tame."""
    tame, b = RNG.standard_normal((99, order, order)), RNG.standard_normal((99, order, 2))
    scales = 2.0 ** (RNG.integers(-100, 100, (99, order, 1)) * (np.arange(99) % 3 == 0)[:, None, None])
    inverse, x, det = evaluate("(inv(a), solve(a, b), det(a))", way, a=tame * scales, b=b * scales)
    assert_matches(inverse * scales.swapaxes(1, 2), np.linalg.inv(tame), 1e-8, 1e-10)
    assert_matches(x, np.linalg.solve(tame, b), 1e-8, 1e-10)
    assert_matches(det / scales.prod((1, 2)), np.linalg.det(tame), 1e-10)


@each_way
def test_one_singular_matrix_of_many(way):
    a = np.tile(np.array([[2.0, 1, 0], [1, 3, 1], [0, 1, 4]]), (99, 1, 1))
    a[50] = np.arange(1, 10).reshape(3, 3)
    assert evaluate("det(a)", way, a=a).tolist() == [18] * 50 + [0] + [18] * 48
    for source in ("inv(a)", "solve(a, [1, 0, 0])"):
        with pytest.raises(tcalc.TcalcError, match="a matrix of the stack is singular"):
            evaluate(source, way, a=a)


@each_way
def test_the_last_assignment_to_an_index_stays_and_gets_the_gradient(way):
    x, index, values = np.arange(6.0), np.array([4, 1, 4, -1, 1, 4]), -np.arange(6.0)
    source = "y = x * 1; y[i] = v; (y, grad(y * x, v), grad(y, x))"
    y, for_values, for_x = evaluate(source, way, x=x, i=index, v=values)
    assert (y.tolist(), for_values.tolist()) == ([0, -4, 2, 3, -5, -3], [0, 0, 0, 5, 1, 4])
    assert for_x.tolist() == [1, 0, 1, 1, 0, 0]


def test_an_assignment_at_a_few_indices_streams():
    plan = plan_of("x[[1, 5], [2, 3]] = 0; x", Settings(memory=20 << 20), x=(4000, 6000))
    assert max(buffer.size for stage in plan.stages for buffer in stage.writes if buffer not in plan.results) < 100


def test_an_op_without_a_c_form_leaves_its_neighbours_compiled():
    stages = str(plan_of("tanh(erfinv(x / 9)) + x", x=(1 << 19,))).splitlines()
    assert [line.partition("= ")[2].partition("(")[0] for line in stages] == [
        "fused[divide]",
        "fused[erfinv]",
        "fused[tanh add]",
    ]


@pytest.mark.parametrize(
    "source",
    [
        "(tanh(x) * x + 1, sum(x), sum(exp(x), axis=0))",
        "softmax(x[:, :20]) @ x[:20]",
        "(cumsum(x, 0), cumsum(x.reshape(-1)), sort(x * 2)[::-1].T, pad(x, 2))",
        "grad(lgamma(abs(x) + 1) + i0e(x) * var(x, axis=0), x)",
        "(x[argsort(x[:, 0])] * 2, x, x[0] @ x.T, histogram(x, 9)[0], rand(300, 400) * x)",
    ],
)
def test_every_call_gives_the_same_bits_on_any_number_of_threads(source):
    x = RNG.standard_normal((300, 400))
    for layout in (x, np.asfortranarray(x)):
        calls = [tcalc.evaluate(source, {"x": layout}, threads=n, seed=0) for n in (1, 1, 1, 2, 2)]
        assert len({b"".join(part.tobytes() for part in results) for results in calls}) == 1
        assert not any(np.shares_memory(a, b) for a in calls[1] for b in (*calls[2], layout))


def test_the_singular_values_of_a_small_diagonal_matrix_are_exact():
    assert evaluate("svd([[0, 2], [3, 0]])[1]").tolist() == [3, 2]
