"""Plain, JSON and CSV give back every bit of every dtype."""

import csv
import json

import numpy as np
import pytest

from tcalc.dtypes import DTYPES
from tcalc.io.text import csv_name
from tests.support import BFLOAT16, evaluate, run, widen


def samples(name):
    """Random bit patterns and the edge cases, as a matrix."""
    dtype = BFLOAT16 if name == "bfloat16" else np.dtype(name)
    random = np.random.default_rng(0).integers(0, 2 if name == "bool" else 256, 60 * dtype.itemsize, np.uint8)
    values = random.view(dtype)
    if dtype.kind in "iu":
        values[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    elif name != "bool":
        parts = values.view(values.real.dtype) if dtype.kind == "c" else values
        parts[:8] = [0.0, -0.0, np.inf, 1, -np.inf, np.nan, 0.1, 256]
    return values.reshape(20, 3)


def assert_identical(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "biu":
        assert got.tolist() == want.tolist()
    else:
        with np.errstate(invalid="ignore"):
            assert repr(widen(got).tolist()) == repr(widen(want).tolist())


def number(name):
    return {"c": complex, "f": float}.get(DTYPES[name].kind, int)


@pytest.fixture(params=DTYPES)
def name(request):
    np.save("x.npy", samples(request.param))
    return request.param


def test_plain_is_source_that_is_exact_once_cast(name):
    text = run("x", "x=x.npy").stdout
    assert text.isascii()
    assert_identical(evaluate(f"{name}({text})"), samples(name))


def test_json_is_strict_and_exact(name):
    entry = json.loads(run("x", "x=x.npy", "--format", "json").stdout, parse_constant=pytest.fail)["out"]
    assert (entry["dtype"], entry["shape"]) == (name, [20, 3])
    want = samples(name)
    assert_identical(np.array([list(map(number(name), row)) for row in entry["data"]], want.dtype), want)


def test_csv_is_exact(name):
    rows = csv.reader(run("x", "x=x.npy", "--format", "csv").stdout.splitlines())
    want = samples(name)
    assert_identical(np.array([list(map(number(name), row)) for row in rows], want.dtype), want)


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16], ids=str)
def test_half_floats_across_their_range(dtype):
    values = np.arange(0, 1 << 16, 13, dtype=np.uint16).view(dtype)
    np.save("x.npy", values)
    read = np.array(list(map(float, run("x", "x=x.npy").stdout.strip("[]\n").split(","))))
    assert_identical(evaluate(f"{dtype}(x)", x=read), values)


@pytest.mark.parametrize(
    "program, plain, data",
    [
        ("2^3", "8", 8),
        ("1 < 2", "True", True),
        ("1 + 2j", "1+2j", "1+2j"),
        ("[nan, -inf, 0.5]", "[nan, -inf, 0.5]", ["nan", "-inf", 0.5]),
        ("float32(0.1)", "0.1", 0.1),
        ("zeros((2, 0, 5))", "zeros((2, 0, 5))", [[], []]),
        ("ones((1, 2, 1))", "[[[1], [1]]]", [[[1], [1]]]),
    ],
)
def test_spellings(program, plain, data):
    assert run(program).stdout == plain + "\n"
    assert run(program, "--format", "json").json["out"]["data"] == data


def test_long_results_are_complete_across_pieces():
    program, want = "arange(42000).reshape(3, 2000, 7)", np.arange(42000).reshape(3, 2000, 7)
    assert json.loads(run(program).stdout) == want.tolist()
    text = run(f"{program}.reshape(-1, 7)", "--format", "csv").stdout
    np.testing.assert_array_equal(np.loadtxt(text.splitlines(), delimiter=","), want.reshape(-1, 7))


def test_precision_rounds():
    assert run("[pi, 1e-9/3]", "--precision", 3).stdout == "[3.14, 3.33e-10]\n"
    assert run("pi", "--precision", 3, "--format", "csv").stdout == "3.14\n"


@pytest.mark.parametrize(
    "text, cell",
    [
        ("layer.0", "layer.0"),
        ("-5", "-5"),
        ("=1+1", "'=1+1"),
        (" @a", "' @a"),
        ("-2+3", "'-2+3"),
        ("\t=1", "\\t=1"),
        ('a,"b"', '"a,""b"""'),
        ("a;=1", '"a;=1"'),
        ("a\n=1\x1b", "a\\n=1\\x1b"),
    ],
)
def test_names_in_csv_stay_text(text, cell):
    assert csv_name(text) == cell


def test_complex_numbers_have_gaps_between_them_and_none_inside():
    vector, matrix = (
        run(f"[1.5+2j, -100.25-0.5j, 3, 10j].reshape{shape}", "--format", "pretty") for shape in ("(4)", "(2, 2)")
    )
    assert vector.stdout.splitlines()[1] == "  [ 1.5+2j  -100.25-0.5j  3+0j  0+10j ]"
    assert matrix.stdout.splitlines()[1:] == ["  ⎡ 1.5+2j  -100.25-0.5j ⎤", "  ⎣   3+0j        0+10j  ⎦"]
