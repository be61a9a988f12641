"""How often a program reads its inputs, and what it does when they change meanwhile."""

import os

import numpy as np
import pytest

from tcalc.dtypes import FLOAT64
from tcalc.engine import Settings
from tcalc.errors import Script, TcalcError
from tcalc.job import Job, Request
from tcalc.ops.leaves import stored
from tcalc.session import Session
from tcalc.storage import Layout, Store
from tests.support import assert_matches

SHAPE = (40, 30)


class Counted(Store):
    elements_read = 0

    def read_run(self, start, out):
        self.elements_read += len(out)
        out[:] = 2 + np.sin(np.arange(start, start + len(out)))


@pytest.mark.parametrize(
    "source, passes",
    [
        ("o = x^x.T.T; (o, grad(o, x))", 1),
        ("o = x^exp(w); (o, grad(o, x), grad(o, w))", 1),
        ("(min(x), max(x), mean(x, axis=0), sum(x, axis=1))", 1),
        ("o = softmax(x); (o, grad(o, x, x))", 1),
        ("o = (x - mean(x, axis=1, keepdims=True)) / std(x, axis=1, keepdims=True) * w; (grad(o, x), grad(o, w))", 1),
        ("(x - mean(x, axis=0),)", 2),
        ("o = mean((x @ w - 1)^2); (o, grad(o, w))", 2),
        ("(exp(x)[:4],)", 0.1),
    ],
)
def test_passes_over_the_input(source, passes):
    session = Session(Settings(jit="never", tile=900, threads=1), print)
    x = Counted(FLOAT64, Layout.contiguous(SHAPE))
    session.bind("x", stored(x))
    session.compute(session.value_of(Script(f"w = linspace(1, 2, 30); {source}")))
    assert x.elements_read == passes * x.layout.size


def test_the_maximum_equals_an_element_though_two_kernels_see_it(calc):
    x = np.random.default_rng(0).uniform(1, 2, (9, 33)).astype("float32")
    # lgamma has no compiled form, so it would take the second pass to another math library than the first.
    hits = calc("y = sin(x)^x; sum(y + 0*lgamma(x) == max(y, axis=0), axis=0)", x=x)
    assert hits.tolist() == [1] * 33


def test_long_chains_are_cut_into_kernels_of_bounded_size(calc):
    x = np.linspace(0, 1, 20)
    assert_matches(calc("y = x\n" + "y = y*0.5 + x\n" * 300 + "y", x=x), 2 * x, 1e-12)
    assert_matches(calc("y = x\n" + "y = (y + y[::-1])/2\n" * 60 + "y", x=x), np.full(20, 0.5), 1e-12)


def shorten():
    os.truncate("x.npy", 200)


def rewrite():
    np.save("x.npy", np.zeros(1000))
    os.utime("x.npy", (1, 1))


@pytest.mark.parametrize("harm, words", [(shorten, "shortened"), (rewrite, "changed")])
def test_an_input_that_changes_during_the_run_harms_no_output(harm, words):
    np.save("x.npy", np.ones(1000))
    np.save("o.npy", [7.0])
    session = Session(Settings(jit="never", tile=100, threads=1, progress=lambda share, moved: harm()), print)
    session.bind("x", session.read_value("x.npy"))
    with pytest.raises(TcalcError, match=rf"x\.npy.*{words}"):
        Job(session, Request([Script("x + 1")], outputs=[(None, "o.npy")])).run()
    assert np.load("o.npy").tolist() == [7] and sorted(os.listdir()) == ["o.npy", "x.npy"]
