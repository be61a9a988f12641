"""Timing calls and processes, and printing the figures."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import platform
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
TCALC = [sys.executable, "-c", "from tcalc.cli import launch; launch()"]

# A child's peak memory starts at its parent's, so a small process stands between us and it.
_WATCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def process_usage(command: Sequence[str], **environment: str) -> Usage:
    """The wall time and peak memory of a command, which must succeed."""
    env = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    return Usage(
        *map(float, subprocess.check_output([sys.executable, "-S", "-c", _WATCHER, *command], env=env).split())
    )


def best_times(
    calls: Mapping[str, Callable[[], object]], rounds: int, *, rest: float = 0, patience: float = math.inf
) -> dict[str, float]:
    """The least seconds that each call took.

    They take turns, so that a noisy moment hits all alike, and in changing order, since each inherits the spinning
    threads and freed memory of the one before. A `rest` before each lets those threads stop. A call that has had two
    rounds and `patience` seconds in all gets no more.
    """
    best = dict.fromkeys(calls, float("inf"))
    order = random.Random(0)
    for done in range(rounds):
        for name in order.sample(list(calls), len(calls)):
            if done >= 2 and done * best[name] > patience:
                continue
            if rest:
                time.sleep(rest)
            start = time.perf_counter()
            result = calls[name]()
            best[name] = min(best[name], time.perf_counter() - start)
            del result
    return best


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    """Works in an empty folder, and removes it afterwards."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


printed_tables: list[str] = []


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, each row as soon as it is measured."""
    print(f"\n## {title}\n")
    lines = []
    for row in itertools.chain([header, ["---", *["--:"] * (len(header) - 1)]], rows):
        lines.append(f"| {' | '.join(map(str, row))} |\n")
        print(lines[-1], end="", flush=True)
    printed_tables.append("".join(lines))


def machine() -> str:
    import numpy

    processor = platform.processor()
    with contextlib.suppress(OSError, StopIteration), open("/proc/cpuinfo") as lines:
        processor = next(line for line in lines if line.startswith("model name")).split(":")[1].strip()
    versions = f"Python {platform.python_version()}, NumPy {numpy.__version__}"
    return f"{processor}, {os.cpu_count()} cores, {platform.system()} {' '.join(platform.libc_ver())}, {versions}"
