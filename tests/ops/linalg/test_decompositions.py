"""Decompositions where the table of samples does not reach: repeated values, lost rank, and the notes."""

import warnings

import numpy as np
import pytest

import tcalc
from tcalc import TcalcError
from tests.ops.linalg.test_linalg import assert_derivative, random, with_singular_values
from tests.support import assert_matches, evaluate


def with_notes(source, **inputs):
    with warnings.catch_warnings(record=True, action="always") as notes:
        return tcalc.evaluate(source, inputs), " ".join(str(note.message) for note in notes)


@pytest.mark.parametrize(
    "source, remedy",
    [
        ("eigvalsh([[1, 2], [3, 4]])", "use eigvals"),
        ("eigh([eye(2), [[1, 2], [3, 4]]])[1]", "use eig,"),
        ("eigvalsh([[1, 2j], [2j, 4]])", "Hermitian"),
        ("cholesky([[1e12, 0, 0], [0, 4e6, 1e6], [0, -1e6, 4e6]])", "upper=False"),
        ("eigvalsh([[1, 1.7e308], [-1.7e308, 1]])", "symmetric"),
        ("polyfit([1, 1, 1], [1, 2, 3], 1)", "lower it"),
    ],
)
def test_an_error_gives_the_remedy(source, remedy):
    with pytest.raises(TcalcError, match=remedy):
        with_notes(source)


def test_residuals_of_dependent_columns_get_a_note():
    assert "dependent" in with_notes("lstsq(ones((3, 2)), [1, 2, 3])[1]")[1]


@pytest.mark.parametrize(
    "source",
    [
        'eigvalsh([[1, 0], [3, 4]], UPLO="L")',
        "cholesky([[1, 0], [1, 4]], upper=False)",
        "eigvalsh([[1, 0.3333], [1/3, 4]])",
        "eigvalsh([[0, 1e-17, 1], [0, 0, 0], [1, 0, 0]])",
        "cholesky(bfloat16([[1, 0.5], [0.504, 1]]))",
        "lstsq(ones((3, 2)), [1, 2, 3])[0]",
    ],
)
def test_no_note_for_rounding_or_for_what_was_asked(source):
    assert not with_notes(source)[1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "source", ["v = eigh(a)[1]; v * exp(eigh(a)[0]) @ v.T", "svd(a)[0]", "eig(float64(eye(3)*a[0, 0]))[1]"]
)
def test_vectors_of_repeated_values_give_nan_and_a_note_in_place_of_noise(source, dtype):
    q = np.linalg.qr(random(3, 3))[0]
    *first, last = source.split("; ")
    got, notes = with_notes("; ".join([*first, f"grad(sin({last}), a)"]), a=(q * [3, 1, 1] @ q.T).astype(dtype))
    assert np.isnan(got).any() and "no gradient" in notes


@pytest.mark.parametrize("source", ["eigh(a, 'L')[1][:, -1]^2", "svd(a)[0][:, 0]^2", "svd(a[:, :2], False)[2][0]^2"])
def test_a_lone_vector_is_smooth_beside_repeated_values(source):
    assert_derivative(f"({source})[0]", np.outer([3.0, 1, 2], [3.0, 1, 2]), 1)
    assert_derivative(f"({source})[0]", np.diag([1.0, 0, 0]), 1)


@pytest.mark.parametrize("kind", "fc")
@pytest.mark.parametrize("basis", ["svd(a)[0]", 'qr(a, "complete")[0]'])
def test_the_span_of_completing_columns_has_a_gradient_and_the_columns_have_none(basis, kind):
    a = random(5, 2, kind=kind)
    assert_derivative(f"sin({basis}[:, 2:] @ conj({basis}[:, 2:]).T)", a, 2)
    got, notes = with_notes(f"grad({basis}[0, 3], a)", a=a)
    assert np.isnan(got).all() and "arbitrary" in notes


@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (2, 6)], ids=str)
def test_complex_singular_vectors_have_true_gradients_and_rebuild_the_matrix(shape):
    a = random(*shape, kind="c")
    assert_derivative("sum(sin(svd(a, False)[0])) * sum(svd(a, False)[2])", a, 2)
    u, s, vh = evaluate("svd(a)", a=a)
    assert_matches(u[:, : len(s)] * s @ vh[: len(s)], a)


@pytest.mark.parametrize("source", ["eigh(a, 'L')[1]", "svd(a)[0]", "eig(a)[1]", "qr(a)[0]", "pinv(a[:2])"])
def test_third_derivatives(source):
    assert_derivative(f"sin({source})", random(3, 3) + np.diag([4, 8, 13]), 3)


def test_pinv_is_smooth_at_repeated_values_and_along_a_lost_rank():
    assert_derivative("sin(pinv(a))", with_singular_values([2, 2, 2], 4, 3, "f"), 2)
    assert_derivative("sin(pinv(a @ a.T, 1e-12))", random(4, 2), 2)


def test_lstsq_is_backward_stable():
    a, x = with_singular_values([1, 1e-6, 1e-12], 6, 3, "f"), random(3)
    assert np.linalg.norm(a @ evaluate("lstsq(a, b)[0]", a=a, b=a @ x) - a @ x) < 1e-14


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (0, 2, 2)], ids=str)
@pytest.mark.parametrize("name", ["svd", "qr", "pinv"])
def test_empty_matrices(name, shape):
    got, want = evaluate(f"{name}(a)", a=np.zeros(shape)), getattr(np.linalg, name)(np.zeros(shape))
    for pair in zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]:
        assert_matches(*pair)


@pytest.mark.parametrize("source", ["svd(a)[0]", "eigh(a)[1]", "eig(a)[0]", "qr(a)[0]", "pinv(a)"])
def test_a_nan_spares_the_rest_of_its_stack(calc, source):
    got = calc(f"abs({source})", a=np.array([[[np.nan, 0], [0, 1]], np.eye(2)]))
    assert np.isnan(got[0]).all() and np.isfinite(got[1]).all()


@pytest.mark.parametrize(
    "call, message",
    [
        ("matrix_rank([[nan, 1], [1, 1]])", "not finite"),
        ('qr(eye(2), "raw")', "mode"),
        ("lstsq(ones((3, 2)), [1, 2])", "as many rows"),
        ("eig(ones((2, 3)))", "square"),
        ("matrix_power(zeros((2, 2)), -1)", "singular"),
        ("tensordot(ones((2, 3)), ones((2, 3)), 1)", r"lengths \(3,\) and \(2,\)"),
        ("cross([1, 2, 3, 4], [1, 2, 3])", "length 3"),
        ("rfft([1j, 2])", "complex"),
        ("cov([1, 2, 3], [1, 2])", "3 observations"),
        ("cov([1, 2], fweights=[1, 0.5])", "counts"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(tcalc.TcalcError, match=message):
        evaluate(call)


def test_on_the_cpu_the_signs_of_vectors_are_lapacks():
    a = np.random.default_rng(0).standard_normal((2, 4, 4))
    u, _, vh = np.linalg.svd(a)
    found = evaluate("(eigh(a + a.mT)[1], svd(a)[0], svd(a)[2])", a=a)
    for got, want in zip(found, (np.linalg.eigh(a + a.mT)[1], u, vh), strict=True):
        assert_matches(got, want, 1e-10)
