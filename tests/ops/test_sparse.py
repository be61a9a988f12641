"""Sparse tensors, against the same work on dense NumPy arrays."""

import numpy as np
import pytest
import scipy.sparse

from tcalc import TcalcError
from tcalc.ops.registry import FUNCTIONS
from tests.support import assert_matches, evaluate, finite_differences, run

HUGE = scipy.sparse.coo_array(([-3.0, 5.0], ([0, 999_999], [7, 1])), shape=(10**6, 10**6))


def holey(*shape, seed=0):
    rng = np.random.default_rng(seed)
    return np.asarray(rng.normal(size=shape) * (rng.random(shape) < 0.6))


def takes_one_tensor(function):
    required = [p.annotation for p in function.signature.parameters.values() if p.default is p.empty]
    return required in (["Node"], ["Operand"])


ELEMENTWISE = {"arithmetic", "exponential", "trigonometric", "activations", "special", "complex", "casts"}
UNARY = sorted(
    {f.name for f in FUNCTIONS.values() if f.family in ELEMENTWISE and takes_one_tensor(f)} - {"frexp", "modf"}
)  # which give tuples


@pytest.mark.parametrize("name", sorted(set(UNARY) - {"softmax", "log_softmax", "logsumexp", "clip"}))
def test_a_unary_function_keeps_it_sparse_just_if_it_maps_0_to_0(name):
    x = np.array([[0, 0.5], [0.25, 0]])
    want = evaluate(f"{name}(x)", x=x)
    if want[0, 0] == 0:
        got, places = evaluate(f"s = {name}(sparse(x)); dense(s), indices(s)", x=x)
        assert_matches(got, want)
        assert places.tolist() == [[0, 1], [1, 0]]
    else:
        with pytest.raises(TcalcError, match=r"dense\("):
            evaluate(f"{name}(sparse(x))", x=x)


@pytest.mark.parametrize("source", ["s * 2", "-2 * s", "s / 4", "s / inf", "s * 0", "s * sum(s)"])
def test_a_scalar_keeps_it_sparse(source):
    got = evaluate(source, s=HUGE)
    assert got.shape == HUGE.shape
    assert got.data.tolist() == eval(source, {"s": HUGE.data, "inf": np.inf}).tolist()


@pytest.mark.parametrize(
    "source",
    ["s * inf", "nan * s", "s / 0", "f32(s) * 1e300", "2 / s", "s + 1", "s * s", "s * [1]", "s @ s", "s[0]", "[s, s]"],
)
def test_anything_else_suggests_dense(source):
    with pytest.raises(TcalcError, match=r"dense\("):
        evaluate(source, s=HUGE)


def test_sums_and_products_never_fill_in_the_zeros():
    total, rows, left, slope = evaluate("v = ones(1e6); sum(s), sum(s, 1), v @ s, grad(s @ v, v)", s=HUGE)
    assert total == 2
    assert_matches(rows, HUGE.sum(1))
    assert_matches(left, HUGE.sum(0))
    assert_matches(slope, left)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
def test_sum_of_any_rank(axis):
    x = holey(2, 3, 4)
    got = evaluate(f"sum(s, {axis}, keepdims=True)", s=scipy.sparse.coo_array(x))
    assert_matches(got, x.sum(axis, keepdims=True))


@pytest.mark.parametrize("source", ["sparse(a) @ b", "a @ sparse(b)"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((3,), (3,)),
        ((3,), (3, 2)),
        ((2, 3), (3,)),
        ((3,), (4, 3, 2)),
        ((4, 2, 3), (3,)),
        ((4, 2, 3), (4, 3, 2)),
        ((2, 1, 2, 3), (4, 3, 5)),
        ((2, 0), (0, 3)),
        ((0, 2), (2, 3)),
    ],
    ids=str,
)
def test_products_broadcast_as_dense_ones_do(source, shapes):
    a, b = holey(*shapes[0]), holey(*shapes[1], seed=1)
    assert_matches(evaluate(source, a=a, b=b), a @ b, atol=1e-15)


def test_the_gradient_for_a_sparse_tensor_is_sparse(settings):
    x, w = holey(3, 4), holey(4, 2, seed=1)
    for_s, for_w = evaluate("e = sin(tanh(s) @ w); grad(e, s), grad(e, w)", settings, s=scipy.sparse.coo_array(x), w=w)
    assert for_s.nnz == np.count_nonzero(x)
    assert_matches(for_s.toarray(), finite_differences(lambda v: np.sin(np.tanh(v) @ w), x) * (x != 0), 1e-6)
    assert_matches(for_w, finite_differences(lambda v: np.sin(np.tanh(x) @ v), w), 1e-6)


@pytest.mark.parametrize("upstream", ["[5, 6, 7]", "sparse([0, 6, 7])"])
def test_a_sparse_value_takes_either_kind_of_upstream_gradient(upstream):
    assert evaluate(f"x = [0, 1, 2]; grad(square(sparse(x)), x, {upstream})").tolist() == [0, 12, 28]


@pytest.mark.parametrize(
    "x", ["[0, 2.5, nan]", "zeros((2, 3))", "zeros((0, 2))", "[[[0, 1j]]]", "[False, True]", "7", "0"]
)
def test_plain_output_reads_back(x):
    printed = run(f"sparse({x})").stdout
    assert printed.startswith("sparse(")
    assert run(printed).stdout == printed
    assert run(f"dense({printed})").stdout == run(x).stdout


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("sparse([[0, 2]], [1], (2, 2))", "index 2 is out of range for axis 1"),
        ("sparse([[0, 0.5]], [1], (2, 2))", "whole number"),
        ("sparse([[0, 1, 1], [0, 0, 1]], [1, 2, 3], (2, 2))", "a row for each value"),
        ("sparse([[0]], [1])", "indices, values and a shape"),
        ("values([1])", "takes a sparse tensor"),
        ("sparse([1, 2]) @ ones(3)", "inner lengths"),
        ("s = sparse([1.0]); torch.autograd.grad(s, s)", "make it dense first"),
    ],
)
def test_errors(source, words):
    with pytest.raises(TcalcError, match=words):
        evaluate(source)
