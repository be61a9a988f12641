import os
from unittest import mock

import numpy as np
import pytest

from tcalc.repl.editor.completion import choices_for
from tcalc.repl.editor.toolbar import signature_at, type_of
from tcalc.repl.lines import is_unfinished


@pytest.fixture
def work(repl):
    os.mkdir("models")
    np.savez("models/m.npz", **{"layer.10": np.ones(2), "layer.2": np.ones(2)})
    repl('weights = ones((4, 3), float32); n = 2.0; d = load("models/m.npz"); scale(a, by) = a * by')
    return repl.work


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("1 + wei", ["weights"]),
        ("log1", ["log10", "log1p"]),
        ("weights.sh", ["shape", "short"]),
        (":f", [":formula"]),
        (":del w", ["weights"]),
        (":engine c", ["cupy"]),
        (":load mo", ["models/"]),
        (":load models/", ["m.npz"]),
        (":load models/m.npz:l", ["layer.2", "layer.10"]),
        (":save out.npz sc", ["scale"]),
        ('load("models/m', ["m.npz"]),
        ('load("models/m.npz", "layer.1', ["layer.10"]),
        ("d['", ["layer.2", "layer.10"]),
        ('load("nowhere/', []),
        ("1 # wei", []),
    ],
)
def test_completion(work, before, expected):
    typed, words = choices_for(before, work.names)
    assert list(words) == expected
    assert before.endswith(typed)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("weights.T @ weights", "float32 (3, 3)"),
        ("z = randn(n, 5); sum(z, axis=0, keepdims=True)", "float64 (1, 5)"),
        (":grad weights[0]", "float32 (3,)"),
        ("weights + ones(4)", "cannot broadcast"),
        ("weights[weights > 0]", "the shape depends on data"),
        ('load("models/m.npz:layer.2")', "the shape depends on data"),
        ('d["layer.2"]', "the shape depends on data"),
        ("weights +", ""),
        ("1 + weig", ""),
        (":load x", ""),
    ],
)
def test_the_toolbar_never_computes_reads_or_binds(work, text, expected):
    session, names = work.session, dict(work.names)
    with mock.patch("tcalc.session.Program") as program, mock.patch("tcalc.io.open_tensor") as opener:
        shown = "".join(piece for _, piece in type_of(text, session))
    assert shown.startswith(expected) and bool(shown) == bool(expected)
    assert not program.called and not opener.called
    assert (work.names, session.draws) == (names, 0)


@pytest.mark.parametrize(
    ("before", "name", "current"),
    [
        ("1 + sum(", "sum", "x"),
        ("sum(max(weights), [1, 2", "sum", "axis=None"),
        ("weights.sum(", "sum", "axis=None"),
        ("np.sum(weights, keepdims=", "sum", "keepdims=False"),
        ("scale(1, (2", "scale", "by"),
    ],
)
def test_the_signature_marks_the_argument_under_the_cursor(work, before, name, current):
    pieces = dict(signature_at(before, work.session))
    assert (pieces["function"], pieces["current"]) == (name, current)


def test_only_open_brackets_continue_a_line():
    assert all(map(is_unfinished, ["f(", "1\n[[1],\n", ":grad sum(x # )"]))
    assert not any(map(is_unfinished, ["1 +", '"("', "1 # (", 'load("a)', "x)"]))
