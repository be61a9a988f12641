import random

import numpy as np
import pytest

from tcalc.api.tensors import value_of
from tcalc.display.formula import formula_of
from tcalc.dtypes import numeric
from tcalc.engine import Settings
from tcalc.errors import LimitError, Script, TcalcError
from tcalc.graph.node import Node
from tcalc.interpreter.values import as_tensor
from tcalc.session import Session
from tests.ops.samples import all_rows

NAMES = """
x = [0.3, 1.7, 2.2]; y = [1.5, -0.4, 0.8]; s = 1.25; c = [[0.6], [1.1]]
A = [[1.5, 0.2, -0.7], [0.4, 2.5, 0.9]]; k = int8([100, 3, -7])
"""
# Their gradients need eigenvectors, and the others draw numbers or multiply sparse matrices.
WITHOUT_SOURCE = (
    "eigvalsh",
    "svdvals",
    '"nuc"',
    "rand",
    "normal(",
    "uniform(",
    "choice(",
    "sparse(",
    "norm(a, 2",
    "norm(x, 2",
    "norm(x, -2",
)


def session_with(source=NAMES):
    session = Session(Settings(jit="never"), lambda note: None, seed=0)
    session.run(Script(source))
    return session


def formula(source, session=None):
    session = session or session_with()
    return "; ".join(formula_of(as_tensor(session.value_of(Script(source))), session.scope.names))


def assert_round_trip(session, source):
    written = formula(source, session)
    want, got = (numeric(session.force(as_tensor(session.fork().value_of(Script(s))))) for s in (source, written))
    assert got.shape == want.shape, written
    np.testing.assert_allclose(got, want, 1e-7, 1e-9, err_msg=f"{source} as {written}")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("grad(x^y, x)", "y * x^(y - 1)"),
        ("grad(x^3 + 2*x + 1, x)", "2 + 3 * x^2"),
        ("grad(grad(x^3, x), x)", "6 * x"),
        ("grad(x*x, x)", "2 * x"),
        ("grad(x/y, y)", "-x / y^2"),
        ("grad(sin(x)*cos(x), x)", "cos(x)^2 - sin(x)^2"),
        ("grad(erf(x), x)", "2 * exp(-x^2) / sqrt(pi)"),
        ("grad(relu(x), x)", "where(x > 0, 1, 0)"),
        ("grad(s*x, s)", "sum(x)"),
        ("grad(c*A, c)", "sum(A, axis=1, keepdims=True)"),
        ("grad(mean(x^2), x)", "2 * x / 3"),
        ("grad(sum((A @ x)^2), x)", "2 * (A.T @ (A @ x))"),
        ("grad(softmax(x), x, y)", "softmax(x) * (y - sum(y * softmax(x)))"),
        ("grad(5*x, x)", "full(3, 5)"),
        ("grad(float32(x)^2, x)", "2 * float32(x)"),
        ("z = exp(x); grad(z^2, x)", "2 * z * exp(x)"),
        ("z = x^2 + 0; z", "x^2"),
        ("x", "x"),
        ("k*k", "k * k"),
        ("int64(9007199254740993)", "int64(9007199254740993)"),
        ("cos = 1; grad(sin(x), x)", "np.cos(x)"),
        ("t1 = 0; grad(sin(x*y + s^2)^2, x)", "t2 = x * y + s^2; 2 * sin(t2) * cos(t2) * y"),
        ("grad(x*exp(x), x)", "exp(x) * (1 + x)"),
    ],
)
def test_reads_as_a_person_would_write_it(source, expected):
    assert formula(source) == expected


@pytest.mark.parametrize("row", all_rows(), ids=str)
def test_every_function_and_its_derivatives_round_trip(row):
    session = session_with("")
    for name, value in row.inputs.items():
        if name in row.varied:
            # The textbook forms for products and determinants divide, so zeros and singular matrices are avoided.
            nudge = np.cos(np.arange(value.size) ** 2).reshape(value.shape) / 64
            value = value + nudge if "prod" in row.source or "det(" in row.source else value
            value = value if "f" in row.kinds else value.astype(complex if "c" in row.kinds else np.int32)
        session.bind(name, value_of(name, value))
    value = session.value_of(Script(row.source))
    assert isinstance(value, Node)
    sources = [row.source]
    if value.dtype.is_inexact and row.orders and row.kinds.strip("biu"):
        session.run(Script(f"upstream = cos(arange({value.size})).reshape({value.shape})"))
        sources += [f"grad({row.source}, {name}, upstream)" for name in row.varied]
        sources += [f"grad(grad({row.source}, {name})^2, {name})" for name in row.varied[: row.orders - 1]]
    for source in sources:
        try:
            assert_round_trip(session, source)
        except TcalcError as error:
            assert error.message.startswith("this has no formula")
            assert any(word in row.source for word in WITHOUT_SOURCE), source


def random_expression(draw):
    pool = ["x", "y", "s", "c", "A", "2", "-1", "0.5", "0", "1", "pi", "k", "(x > 1)", "(A @ y)[:, None]", "1j"]
    forms = [
        *(f"({{}} {symbol} {{}})" for symbol in "+-*+-*"),
        *("({} / (3 + abs({})))", "({})^2", "-({} * 1.5)", "sin({})", "tanh({})", "where(y > 0, {}, {})"),
        *("sum({})", "mean({} * A, axis=0)", "sum({} + A, axis=1, keepdims=True)", "({} * A)[1]", "({} + x)[::-1]"),
        *("({} * A).T[:2].T[:, :1]", "({} + A).reshape(3, 2)[:, 0]", "(({} + A) @ ({} * A).T)[:, 1:]"),
        *("({} * A)[:, [2, 2, 0]]", "sum(({} + A)[:, ::2])", "(real({}) * 1.5 % 4)", "max(real({} + A * x), axis=0)"),
    ]
    made = []
    for _ in range(5):
        form = draw.choice(forms)
        made.append(form.format(*(draw.choice(made[-2:] * 4 + pool) for _ in range(form.count("{}")))))
    return f"({made[-1]} + 0.5 * {made[-2]})"


def test_random_expressions_and_their_gradients_round_trip():
    draw, session, checked = random.Random(5), session_with(), 0
    for _ in range(150):
        expression = random_expression(draw)
        for source in (expression, f"grad({expression}, {draw.choice('xyscA')})"):
            try:
                session.value_of(Script(source))
            except TcalcError:
                continue  # integer arithmetic on the way, or shapes that do not fit
            assert_round_trip(session, source)
            checked += 1
    assert checked > 200


@pytest.mark.parametrize("source", ["grad(grad(grad(det(A.T @ A), A)^2, A)^2, A)", "x * randn(3)"])
def test_what_has_no_source_is_refused(source):
    with pytest.raises(TcalcError, match="has no formula"):
        formula(source)


def test_long_chains_neither_recurse_nor_explode():
    session = session_with("x = 0.3; f(a) = sin(a) * a")
    assert_round_trip(session, "grad(" + "f(" * 40 + "x" + ")" * 40 + ", x)")
    assert formula(" + ".join(["x"] * 3000), session) == "3000 * x"
    with pytest.raises(LimitError, match="lines"):
        formula(" + ".join(f"sin(x + {n}) * cos(sin(x + {n}))" for n in range(1000, 1600)), session)
