import os
import sys
from argparse import Namespace

import pytest

from scripts.benchmarks.peers import gpu


@pytest.mark.parametrize("only", ["half rms norm gradient", "cross entropy", "column mean"])
def test_the_benchmark_runs_and_agrees_with_the_cpu(only, cupy, capsys, monkeypatch):
    for peer in ("torch", "jax"):
        monkeypatch.setitem(sys.modules, peer, None)
    monkeypatch.setattr("os.environ", os.environ.copy())
    gpu.run(Namespace(quick=True, only=only))
    (cells,) = (line.split(" | ")[1:] for line in capsys.readouterr().out.splitlines() if only in line)
    assert cells[:3] == ["-"] * 3 and float(cells[3]) > 0
