"""One small program serves for many lengths and masks, with the bits of a program that was made for each."""

import warnings
from unittest import mock

import numpy as np
import pytest

import tcalc
from tcalc.api.memo import Memo
from tcalc.graph.lengths import Lengths
from tcalc.session import Session
from tcalc.storage import Layout
from tests.ops.samples import all_rows


@pytest.fixture(autouse=True)
def empty_memo(monkeypatch):
    monkeypatch.setattr("tcalc.api.evaluation.MEMO", Memo())


def outcome(source, inputs):
    try:
        with warnings.catch_warnings(action="ignore"):
            results = tcalc.evaluate(source, inputs, seed=0)
    except tcalc.TcalcError as error:
        return str(error)
    return [(x.shape, x.dtype, x.tobytes()) for x in (results if isinstance(results, tuple) else [results])]


def afresh(source, inputs):
    with mock.patch("tcalc.api.evaluation.MEMO", Memo()):
        return outcome(source, inputs)


def interpretations(source, many_inputs):
    wanted = [afresh(source, inputs) for inputs in many_inputs]
    with mock.patch.object(Session, "run", autospec=True, side_effect=Session.run) as run:
        assert [outcome(source, inputs) for inputs in many_inputs] == wanted
    return run.call_count


def vectors(lengths, dtype="float32"):
    return [{"x": np.random.default_rng(n).standard_normal(n).astype(dtype)} for n in lengths]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "source",
    [
        "(x - mean(x)) / std(x)",
        "sum(x) / sqrt(len(x))",
        "(softmax(x), argmax(x), sort(x), x @ x)",
        "grad(logsumexp(x) + var(x), x)",
        "mean(x[x > 0])",
        "y = exp(x); (y[y > 1] - 1, where(y < 1)[0], sum(y))",
    ],
)
def test_new_lengths_are_not_interpreted_again(source, dtype):
    assert interpretations(source, vectors(range(40, 70), dtype)) == 2


def test_a_mask_that_selects_another_count_is_not_interpreted_again():
    rng = np.random.default_rng(0)
    assert interpretations("s[s[:, 0] > 0] * 2", [{"s": rng.standard_normal((50, 3))} for _ in range(20)]) == 2


@pytest.mark.parametrize(
    "source",
    [
        "x[1:] - x[0]",
        "x if len(x) % 2 else -x",
        "abs(x) ** (len(x) / 4)",
        "int8(x) + len(x) * 10",
        "len(x) ** 20",
        "100 // (len(x) - 9)",
        "x.reshape(2, -1)",
        "max(x[x > 1])",
        "zeros(len(x[x > 0])) + median(x)",
        "unique(round(x), return_counts=True)",
        "x + ones(8)",
    ],
)
def test_what_a_length_decides_is_guarded(source):
    interpretations(source, vectors([7, 6, 8, 9, 1, 0, 2, 13, 14, 300, 5000, 8, 6], "float64"))


@pytest.mark.parametrize("row", [row for row in all_rows() if row.varied and "f" in row.kinds], ids=str)
def test_every_function_at_other_lengths(row):
    def grown(x, more):
        return np.resize(x, (len(x) + more, *x.shape[1:])) if x.ndim else x

    many = [row.inputs | {name: grown(row.inputs[name], more) for name in row.varied} for more in (2, 0, 3, -1)]
    if all(isinstance(result, np.ndarray) for result in [tcalc.evaluate(row.source, row.inputs, jit="never")]):
        interpretations(row.source, many)


def test_old_symbolic_shapes_can_leave_the_cache_of_layouts():
    first, second = map((lengths := Lengths()).new, (2, 3))
    for shape in ((first,), (second,), (first,)):
        Layout.contiguous(shape)
    lengths.is_open = False
    assert [Layout.contiguous((n,)).size for n in range(2000)] == list(range(2000))
