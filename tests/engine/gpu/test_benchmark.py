import sys
from argparse import Namespace

from scripts.benchmarks import gpu


def test_the_benchmark_runs_and_agrees_with_plain_cupy(cupy, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    gpu.run(Namespace(quick=True, only=""))
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.endswith("% |")]
    assert [row[0] for row in rows] == [f"| {workload.name}" for workload in gpu.WORKLOADS]
    assert all(float(row[1]) >= 0 and row[3] == "-" for row in rows)
