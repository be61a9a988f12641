import sys
from argparse import Namespace

import pytest

from scripts.benchmarks.peers import gpu


@pytest.mark.parametrize("only", ["x^y, both gradients", "reductions: column mean"])
def test_the_benchmark_runs_and_agrees_with_plain_cupy(only, cupy, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    gpu.run(Namespace(quick=True, only=only))
    on_device, on_host = (line.split(" | ")[1:] for line in capsys.readouterr().out.splitlines() if only in line)
    assert [cell != "-" for cell in on_device[:5]] == [True, False, False, True, True] and "-" not in on_host
