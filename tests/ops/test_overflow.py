"""Integers from files give the exact answer or an error. Python's own integers are the reference."""

import itertools
import operator
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import tcalc
from tcalc import TcalcError
from tcalc.api.evaluation import Compiled
from tcalc.io.container import from_file
from tcalc.ops.leaves import stored
from tcalc.session import Session
from tcalc.storage import ArrayStore
from tests.ops.samples import all_rows
from tests.support import PATHS, evaluate, run

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FORMULAS = {
    "a + b": operator.add,
    "a - b": operator.sub,
    "a * b": operator.mul,
    "a // b": operator.floordiv,
    "a % b": operator.mod,
    "fmod(a, b)": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    "-a": lambda a, b: -a,
    "abs(a)": lambda a, b: abs(a),
    "a^2": lambda a, b: a**2,
    "a^3": lambda a, b: a**3,
    "a^(b % 5)": lambda a, b: a ** (b % 5),
    "a * 3": lambda a, b: a * 3,
    "a << 2": lambda a, b: a << 2,
    "stack([a[0], b[0]]) @ stack([b[0], b[0]^0])": lambda a, b: a * b + b,
}


def from_files(source, settings=PATHS["reference"], **inputs):
    session = Session(settings, lambda note: None, seed=0)
    for name, array in inputs.items():
        session.bind(name, stored(from_file(ArrayStore(np.asarray(array)))))
    return Compiled(session, source, {})()


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("source", FORMULAS)
def test_an_error_just_where_the_result_does_not_fit(source, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = {low, high, -1, 0, 2, high // 2 + 1, high // 3, int(high**0.5), int(high**0.5) + 1, -round(high ** (1 / 3))}
    edges = [edge for edge in sorted(edges) if edge >= low]
    for a, b in itertools.product(edges, edges if "b" in source.replace("abs", "") else [1]):
        try:
            want = FORMULAS[source](a, b)
        except ZeroDivisionError:
            want = None
        inputs = {"a": np.array([a], dtype), "b": np.array([b], dtype)}
        if want is not None and low <= want <= high:
            assert from_files(source, **inputs).item() == want
        else:
            with pytest.raises(TcalcError, match="by 0" if want is None else f"overflow.*{dtype}"):
                from_files(source, **inputs)


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(
    "source, dtype, big",
    [
        ("a * a + 1", "int16", 182),
        ("sum(a)", "int64", 2**63 - 99),
        ("cumsum(a)", "uint64", 2**64 - 99),
        ("prod(a * 0 + a)", "int64", 0),
    ],
)
def test_one_element_among_many_tiles(settings, source, dtype, big):
    a = np.ones(1000, dtype)
    np.testing.assert_array_equal(from_files(source, settings, a=a), evaluate(source, a=a), strict=True)
    a[slice(777, 778) if big else slice(777, 841)] = big or 2
    with pytest.raises(TcalcError, match="overflow"):
        from_files(source, settings, a=a)


@pytest.mark.parametrize("row", [row for row in all_rows() if "i" in row.kinds and row.varied], ids=str)
def test_no_function_wraps_or_raises_a_false_alarm(row):
    """In int64 nothing here can wrap, so that shows what int8 would give if it had room."""
    for scale in 1, 20:
        given = {name: np.ceil(row.inputs[name] * scale).clip(-127, 127) for name in row.varied}
        narrow, wide = ({**row.inputs, **{n: x.astype(t) for n, x in given.items()}} for t in ("int8", "int64"))
        try:
            want = evaluate(row.source, **wide)
        except TcalcError:
            continue
        if scale == 1 and "<<" not in row.source and "shift" not in row.source:
            np.testing.assert_array_equal(from_files(row.source, **wide), want)
        try:
            got = from_files(row.source, **narrow)
        except TcalcError as error:
            assert "overflow" in error.message or "out of range" in error.message
        else:
            if got.dtype.kind in "iu" and "view" not in row.source:
                np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    "source, want",
    [
        ("uint8(a) - uint8(b)", [156, 100]),
        ("uint8(a)[[0, 1] * (b > 0)] * (b > 0) * 2", [20, 144]),
        ("(a * 1).view(uint8) - 20", [246, 180]),
        ("int16(a) - b", [-100, 100]),
        ("where(a > b, a - b, b - a)", [100, 100]),
        ("where(a > 10, b // (a - 10) + 1, 0)", [0, 1]),
        ("(a < 99) + (a > 99)", [True, True]),
        ("round(a + 53, -1)", [60, 250]),
        ("c = a * a; a + 1", [11, 201]),
        ("sum(a) * 1000", 210000),
    ],
)
def test_what_is_meant_to_wrap_or_goes_unused_is_no_error(source, want):
    assert from_files(source, a=np.uint8([10, 200]), b=np.uint8([110, 100])).tolist() == want


@pytest.mark.parametrize(
    "source",
    [
        "x = zeros(2, int8); x[:] = a; x",
        "x = zeros(2, int8); x += a; x",
        "f(v) = v[::-1] * v; f(a)",
        "a - uint8(20)",
        "int(a[1])^9",
        "round(a + 55, -1)",
        "pad(int8([1]), 1, constant_values=a[1])",
        "torch.tensor(a) * 2",
        "full(2, a[1]) * 2",
        "x = zeros(2, int8); np.put(x, [0, 1], a); x",
        "(a > 1) + (a > 99)",
        "sum(a > 0)^64",
        "1 if any(a * 2 > 0) else 0",
        "np.add.reduce(a * 2)",
        "sparse(a) @ a",
        "t = a\nfor i in range(99): t = t + 1\nt",
        "w = 1; t = a\nfor i in range(99):\n  t += 1; w -= grad(w^2, w)/9\nt",
    ],
)
def test_no_way_round(source):
    with pytest.raises(TcalcError, match="overflow"):
        from_files(source, a=np.uint8([10, 200]))


@pytest.mark.parametrize(
    "words",
    [
        ["h^2", "h=h1.npy", "-o", "out.npy"],
        ["h^2", "h=h{n}.npy"],
        ["h^2", "h=h{n}.npy", "--stack"],
        ["h^2", "h=m.npz:h"],
        ['h = m["h"]; h^2', "m=m.npz"],
        ['h = load("h1.npy"); h^2'],
        ["square(h)", "h=s.npz"],
    ],
)
def test_every_way_to_a_file(words):
    h = np.int16([[600, -600]])
    np.save("h1.npy", h), np.savez("m.npz", h=h, other=1), scipy.sparse.save_npz("s.npz", scipy.sparse.coo_array(h))
    message = run(*words, status=2).stderr
    assert "overflow" in message and "int16" in message and "float64(h)" in message
    assert not Path("out.npy").exists()


def test_arrays_from_python_and_the_references_of_check_wrap():
    h = np.int16([600, -600])
    np.save("h.npy", h), np.save("got.npy", h * h)
    assert tcalc.evaluate("h^2", {"h": h}).tolist() == (h * h).tolist()
    run("check", "h^2", "h=h.npy", "--got", "got.npy")


def test_a_guard_takes_no_pass_of_its_own():
    session = Session(PATHS["tiles"], print)
    session.bind("a", stored(from_file(ArrayStore(np.ones(999, "int16")))))
    plan = str(session.program([session.value_of(tcalc.errors.Script("a * a - a"))]).plan())
    assert plan.count("fused") == 1


@pytest.mark.parametrize(
    "source, want",
    [
        ("cumsum([1e308, 1e308, -1e308, -1e308, 1])", [1e308, np.inf, 1e308, 0, 1]),
        ("cumsum([[1e308, 1], [1e308, 2], [-1e308, 3]], axis=0)[2]", [1e308, 6]),
        ("cumsum([[1e308j, 1e308j, -1e308j]], axis=1)[0, 2].imag", 1e308),
        (
            "cumprod(2.0^[600, 600, -600, -600, -600, -600, 600])",
            [2.0**600, np.inf, 2.0**600, 1, 2.0**-600, 0, 2.0**-600],
        ),
        ("cumprod(float32(repeat(2.0^[-100, 100], 12)))[-1]", 1),
        ("cumprod([1e200, 1e200, 0, nan])[2:]", [0, np.nan]),
        ("int64([2^53 + 1, 7]) / 3", [(2**53 + 1) // 3, 7 / 3]),
        ("[(2^53 + 1) / 3, 10^400 / 10^399]", [(2**53 + 1) // 3, 10]),
        ("[float32(2^127) / 2^130, float32(2^-100) * -2^140]", [0.125, -(2**40)]),
        ("softmax(int64([2^60, 2^60 + 1])) == softmax([0, 1])", [True, True]),
    ],
)
def test_nothing_overflows_or_is_rounded_on_the_way(calc, source, want):
    np.testing.assert_array_equal(calc(source), want)


@pytest.mark.parametrize(
    "source, cause",
    [
        ("uint64([2^60 + 1]) + int64([1])", "uint64 with a signed"),
        ("sum(range(10^5)^4) % 7", "every digit"),
        ("uint8(pad([256.0], (0, 99999)))", "out of its range"),
        ("int64([2^53 + 1]).item()", "would round"),
        ("interp(1, [2, 0], [1, 2])", "rising"),
        ("float4_e2m1fn(nan)", "no NaN"),
        ("minimize(lambda p: floor(p), 0.5)", "no slope"),
        ("minimize(lambda p: sum((p - [1, 2])^4 * [1, 1e6]), [0, 0], maxfun=3)", "did not converge"),
    ],
)
def test_what_has_no_right_answer_is_an_error(source, cause):
    with pytest.raises(TcalcError, match=cause):
        evaluate(source)
