import os
import random
import shlex

import numpy as np
import pytest

from tcalc.cli.options import OPTIONS, Arguments
from tests.support import run


@pytest.mark.parametrize(
    "words, printed",
    [
        (["-ones(2)"], "[-1, -1]\n"),
        (["-h", "h=2"], "-2\n"),
        (["--precision", "2", "-a+b", "a=1", "b=pi"], "2.1\n"),
        (["pi", "--precision=3"], "3.14\n"),
        (["--", "-f", "f=3"], "-3\n"),
        (["--2"], "2\n"),
    ],
)
def test_only_exact_names_are_options(words, printed):
    assert run(*words).stdout == printed


@pytest.mark.parametrize(
    "words, said",
    [
        (["1", "--gard", "x"], "did you mean --grad"),
        (["1", "--threads", "0"], "from 1"),
        (["1", "--format"], "needs a value"),
        (["1", "-o", "--quiet"], "needs a value"),
        (["1", "--quiet=yes"], "takes no value"),
        (["1", "--memory", "lots"], "500MB"),
        (["1", "+", "2"], "in quotes"),
        (["x", "x=1", "x=2"], "bound twice"),
    ],
)
def test_a_wrong_command_line_names_the_cause(words, said):
    assert said in run(*words, status=2).stderr


@pytest.mark.parametrize(
    "text, size", [("1000", 1000), ("2k", 2000), ("1.5 GB", 15 * 10**8), ("2GiB", 2**31), ("1e9", 10**9)]
)
def test_sizes(text, size):
    assert Arguments(["--memory", text]).memory == size


@pytest.mark.parametrize("words", [["--help"], ["-h"]])
def test_help_leads_with_examples_and_fits_two_screens(words):
    lines = run(*words).stdout.splitlines()
    assert lines[2].startswith("  tcalc 'pow") and len(lines) <= 56 and max(map(len, lines)) <= 80


WORDS = shlex.split(
    "x x*y sum(x) (x,y) x[x>1] x.dtype y=2 x=[1,2] x=x.npy y=x.npy x=m.npz x=m.npz:a x=m.npz:{k} x={n}.npy x=- x= = "
    "x=float32[2] x=t.csv:b x.npy m.npz t.csv . .. - -- o/x.npy o/{k}.npy o/{n}.npz out=o/y.csv grad_x=o/g.npy x,y "
    "0 1 2 1e9 64MB show diff check json csv pretty plain never auto numpy { } {} é \x1b[2J \udcff x=\udcff.npy :vars "
    "'' ' '"
)
# These two would open a prompt or a connection.
FLAGS = [option.flags.split()[0] for option in OPTIONS if option.field not in ("interactive", "cluster")]


def test_any_command_line_ends_in_a_status():
    """TCALC_FUZZ_ROUNDS sets how many are tried."""
    np.save("x.npy", np.array([1.0, 2.0]))
    np.savez("m.npz", a=np.ones(2), b=np.zeros((2, 0)))
    with open("t.csv", "w") as file:
        file.write("a,b\n1,2\n")
    for seed in range(int(os.environ.get("TCALC_FUZZ_ROUNDS", "300"))):
        rng = random.Random(seed)
        words = [rng.choice(WORDS[:6]), "x=x.npy", "y=2"][: rng.randrange(4)]
        for _ in range(rng.randrange(4)):
            words += [rng.choice(FLAGS)] * rng.randrange(2) + [rng.choice(WORDS)] * (rng.random() < 0.7)
        done = run(*words, status=None)
        assert done.status in (0, 1, 2) and "\x1b[2J" not in done.stderr + done.stdout, words
