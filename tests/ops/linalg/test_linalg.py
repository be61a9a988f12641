"""Linear algebra where the table of samples does not reach: degenerate matrices, high orders and errors."""

import numpy as np
import pytest

from tcalc import TcalcError
from tests.support import assert_matches, evaluate, finite_differences


def random(*shape, kind="f", seed=0):
    re, im = np.random.default_rng(seed).normal(size=(2, *shape))
    return re + 1j * im if kind == "c" else re


def with_singular_values(values, rows, columns, kind):
    u, v = (np.linalg.qr(random(n, len(values), kind=kind, seed=seed))[0] for seed, n in enumerate((rows, columns)))
    return u * values @ v.conj().T


def assert_derivative(source, a, order):
    """Derivative number `order` of `source`, in random directions, against differences of the one before."""
    last, *others = (random(*a.shape, kind=a.dtype.kind, seed=seed + 5) for seed in range(order))
    directions = {f"v{n}": direction for n, direction in enumerate(others)}
    for name in directions:
        source = f"real(grad({source}, a) * {name})"
    ahead, behind = (evaluate(source, a=a + step * last, **directions).real.sum() for step in (1e-5, -1e-5))
    got = np.vdot(evaluate(f"grad({source}, a)", a=a, **directions), last).real
    assert got == pytest.approx((ahead - behind) / 2e-5, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize(
    "subscripts, shapes",
    [
        ("ii", [(3, 3)]),
        ("iij->ij", [(2, 2, 3)]),
        ("ijiji->ji", [(2, 3, 2, 3, 2)]),
        ("bA", [(2, 3)]),
        ("i,j", [(2,), (3,)]),
        (",i, ->", [(), (3,), ()]),
        ("ij,ij->i", [(2, 3), (2, 3)]),
        ("ij,jk", [(2, 1), (3, 4)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...,...i->...", [(3, 2), (4, 1, 3)]),
        ("bhqd,bhkd->bqhk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ab,cd,bc,da,a->a", [(2, 3), (4, 5), (3, 4), (5, 2), (2,)]),
        ("ij,jk->ki", [(2, 0), (0, 3)]),
    ],
)
def test_einsum_is_numpys(subscripts, shapes):
    operands = {f"x{n}": random(*shape, seed=n) for n, shape in enumerate(shapes)}
    got, slope = evaluate(f'y = einsum("{subscripts}", {", ".join(operands)}); (y, grad(y^2, x0))', **operands)
    first, *rest = operands.values()
    assert_matches(got, np.einsum(subscripts, first, *rest), atol=1e-13)
    assert_matches(slope, finite_differences(lambda x: np.einsum(subscripts, x, *rest) ** 2, first), 1e-6, 1e-6)


def test_einsum_avoids_a_huge_intermediate():
    assert evaluate('v = ones(1e6); einsum("i,j,i,j", v, v, v, v, optimize=False)') == 1e12


def test_a_trace_of_a_tall_matrix_has_two_terms():
    assert_matches(evaluate("grad(trace(a), a)", a=random(5, 2)), np.eye(5, 2))


def test_a_real_input_through_complex_products_has_a_real_gradient():
    got = evaluate("grad(abs(einsum('i,i->', x, c))^2, x)", x=np.array([2.0, -1]), c=np.array([1 + 3j, 4 - 2j]))
    assert_matches(got, [44.0, -48.0])


@pytest.mark.parametrize("kind", "fc")
@pytest.mark.parametrize("values", [(3, 2, 1, 0), (2, 1, 0, 0), (0, 0, 0, 0)], ids=str)
@pytest.mark.parametrize("order", [1, 2, 3, 4, 5])
def test_det_has_every_derivative_at_singular_matrices(order, values, kind):
    assert_derivative("det(a)", with_singular_values(values, 4, 4, kind), order)


def test_cofactors_of_badly_scaled_and_exactly_singular_matrices(calc):
    a = np.array([[[1e-150, 2e-150], [3e150, 4e150]], [[1, 2], [2, 4]], [[1e-200, 0], [0, 1e-200]]])
    assert_matches(calc("grad(det(a), a)", a=a), a[:, ::-1, ::-1] * [[1, -1], [-1, 1]])


def test_small_whole_matrices_have_exact_determinants(calc):
    a = np.array([[[1.0, 2], [3, 4]], [[1, 2], [2, 4]]])
    size, slope = calc("(det(a), grad(det(a), a))", a=a)
    assert_matches(size, [-2.0, 0], rtol=0)
    assert_matches(slope, a[:, ::-1, ::-1] * [[1, -1], [-1, 1]], rtol=0)


def test_a_zero_pivot_does_not_hide_a_nan(calc):
    assert np.isnan(calc("a = [[nan, 0], [0, 0]]; [det(a), slogdet(a)[0], slogdet(a)[1]]")).all()


def test_slogdet_of_a_singular_matrix_spares_the_rest_of_its_stack(calc):
    a = np.array([[[1.0, 2], [2, 4]], [[2, 0], [0, -4]]])
    sign, size, slope = calc("s = slogdet(a); (s[0], s[1], grad(s[1], a))", a=a)
    assert_matches(sign, [0.0, -1.0])
    assert_matches(size, [-np.inf, np.log(8)])
    assert_matches(slope, [np.full((2, 2), np.nan), np.diag([0.5, -0.25])])


@pytest.mark.parametrize("kind", "fc")
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("values", [(2, 2, 2), (3, 1, 1), (2, 0, 0), (0, 0, 0), (1 + 1e-10, 1, 0.5)], ids=str)
def test_symmetric_functions_are_smooth_at_repeated_values(values, order, kind):
    q = np.linalg.qr(random(3, 3, kind=kind))[0]
    assert_derivative("sum(exp(eigvalsh(a, 'L') / 2)) * sum(eigvalsh(a, 'L')^2 + 1)", q * values @ q.conj().T, order)
    for shape in (3, 3), (4, 3), (3, 4):
        assert_derivative("sum(cos(svdvals(a)))^2", with_singular_values(values, *shape, kind), order)


@pytest.mark.parametrize(
    "source",
    [
        "eigvalsh(a) * eigvalsh(2*a)",
        "eigvalsh(a) * eigvalsh(twin)",
        "svdvals(a)^2 * eigvalsh(a.T @ a)[::-1]",
        "prod(eigvalsh([a, 2*a]), axis=0)",
    ],
)
def test_pairing_the_repeated_values_of_two_matrices_gives_nan_and_no_wrong_number(source):
    q = np.linalg.qr(random(3, 3))[0]
    a = q * [3, 1, 1] @ q.T
    assert np.isnan(evaluate(f"grad(grad({source}, a)[1, 0], a)", a=a, twin=a)[1, 0])


@pytest.mark.parametrize(
    "source", ["eigvalsh(a/2) * exp(eigvalsh(a/2))", "sum(eigvalsh([a, 2*a])^2) * sum(svdvals(a + eye(3, k=1))^2)"]
)
def test_decompositions_that_are_the_same_or_not_paired_stay_smooth(source):
    q = np.linalg.qr(random(3, 3))[0]
    assert_derivative(source, q * [3, 1, 1] @ q.T, 2)


def test_the_hessian_of_a_spectral_function_at_the_identity():
    got = evaluate("a = eye(2); hessian(svdvals(a)^2, a)")
    assert_matches(got, 2 * np.eye(4).reshape(2, 2, 2, 2), atol=1e-14)


def test_a_lone_eigenvalue_is_smooth_beside_repeated_ones():
    assert_derivative("eigvalsh(a)[-1]", np.diag([1.0, 1, 2]), 2)


@pytest.mark.parametrize("kind", "fc")
@pytest.mark.parametrize(
    "source",
    [
        "eigvalsh(a, 'L')",
        "svdvals(a)",
        "svdvals(a[:2])",
        "svdvals(a[:, :2])",
        "cholesky(a, upper=False)",
        "slogdet(a)[0]",
    ],
)
def test_third_derivatives(source, kind):
    assert_derivative(f"sin({source})", random(3, 3, kind=kind) + np.diag([4, 6, 9]), 3)


@pytest.mark.parametrize("source", ["cholesky(a)", "eigvalsh(a)"])
def test_the_other_triangle_is_not_read(calc, source):
    a = np.array([[4.0, np.nan], [2, 10]])
    got, slope = calc(f"({source}, grad({source}^3, a))", a=a)
    assert_matches(got, evaluate(source, a=np.nan_to_num(a, nan=2)))
    assert slope[0, 1] == 0 and np.isfinite(slope).all()


@pytest.mark.parametrize("hole", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["cholesky", "eigvalsh", "svdvals"])
def test_a_matrix_that_is_not_finite_gives_nan(calc, name, hole):
    a = np.array([[[hole, 0], [0, 1]], [[4, 0], [0, 1]]])
    got, slope = calc(f"({name}(a), grad({name}(a), a))", a=a)
    assert np.isnan(got[0]).all() and np.isnan(slope[0, 0, 0])
    assert_matches(got[1], getattr(np.linalg, name)(a[1]))


@pytest.mark.parametrize("name", ["inv", "det", "cholesky", "eigvalsh", "svdvals"])
def test_matrices_with_no_rows(calc, name):
    a = np.empty((2, 0, 0))
    got, slope = calc(f"({name}(a), grad({name}(a), a))", a=a)
    assert_matches(got, getattr(np.linalg, name)(a))
    assert slope.shape == a.shape


def test_bad_scaling_is_not_singularity():
    a = np.array([[1e20, -1e20], [0, 1e-20]])
    assert_matches(evaluate("solve(a, [0, 1e-20])", a=a), [1.0, 1.0])
    assert_matches(evaluate("inv(a)", a=a), np.linalg.inv(a))


@pytest.mark.parametrize(
    "call, message",
    [
        ("solve([[1, 2], [2, 4]], [1, 1])", "the matrix is singular"),
        ("inv(zeros((2, 3, 3)))", "a matrix of the stack is singular"),
        ("inv(arange(1, 10).reshape(3, 3) / 10)", "singular"),
        ("solve(arange(1, 10).reshape(3, 3) / 10, [1, 0, 0])", "singular"),
        ("cholesky([[1, 2], [2, 1]])", "not positive definite"),
        ("det(ones((2, 3)))", "square matrix"),
        ("svdvals([1, 2])", "needs a matrix"),
        ("solve(ones((4, 3, 3)), ones((4, 3)))", r"stack of vectors"),
        ("solve(ones((4, 3, 3)), ones((2, 3, 1)))", "do not broadcast"),
        ("dot(ones(2), ones((2, 3, 4)))", "inner lengths are 2 and 3"),
        ("trace([1, 2])", "two axes"),
        ('eigvalsh(eye(2), "X")', "UPLO"),
        ('einsum("ij,jk", eye(2))', "2 operands"),
        ('einsum("ijk", eye(2))', "do not fit"),
        ('einsum("i...jk", eye(2))', "do not fit"),
        ('einsum("i1", eye(2))', "not a list of subscripts"),
        ('einsum("ij->k", eye(2))', "in no operand"),
        ('einsum("ij->ii", eye(2))', "repeated"),
        ('einsum("...j->j", eye(2))', "leaves out"),
        ('einsum("ii", eye(1, 2))', "length 1 in one place and 2"),
        ('einsum("ij,jk", eye(2), eye(3))', "j has length 2 in one place and 3"),
        ("fft([])", "at least one point"),
        ("fft([1, 2], axis=1)", "out of range"),
        ('ifft([1, 2], norm="unit")', "ortho"),
    ],
)
def test_errors_point_into_the_call(call, message):
    with pytest.raises(TcalcError, match=message) as caught:
        evaluate(f"1 + {call} + 1")
    assert caught.value.spans and all(span.start >= 4 and span.end <= 4 + len(call) for span in caught.value.spans)


def test_a_singular_matrix_is_located_on_every_path(calc):
    with pytest.raises(TcalcError, match="singular") as caught:
        calc("1 + inv(a)", a=np.ones((3, 3)))
    assert [span.text for span in caught.value.spans] == ["inv(a)"]
