"""Time and memory of whole processes, when a job grows tenfold."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np

from scripts.benchmarks.measure import TCALC, print_table, process_usage, scratch_folder


def _script(source: str) -> list[str]:
    Path("program.tc").write_text(source)
    return ["-f", "program.tc", "x=float64([0.1, 0.2, 0.3])"]


def _terms(count: int) -> list[str]:
    return [*_script("+".join(f"{at}*x" for at in range(count))), "--grad", "x"]


def _statements(count: int) -> list[str]:
    return [*_script("y = x\n" + "y = sin(y) + x\n" * count), "--grad", "x"]


def _literal(count: int) -> list[str]:
    return _script(f"sum([{','.join(str(at % 1000) for at in range(count))}])")


def _keys(count: int) -> list[str]:
    np.savez("many.npz", **{f"k{at}": np.ones(8) for at in range(count)})
    return ["norm(w)", "w=many.npz:{key}"]


def _files(count: int) -> list[str]:
    Path("raw").mkdir()
    for at in range(count):
        np.save(f"raw/{at}.npy", np.ones(8))
    return ["2 * x", "x=raw/{id}.npy", "-o", "out/{id}.npy"]


def _glob(count: int) -> list[str]:
    _files(count)
    return ['{"mean": mean(x), "top": max(x)}', "x=raw/*.npy", "-o", "rows.csv"]


def _loads(count: int) -> list[str]:
    np.savez("many.npz", **{f"k{at}": np.ones(8) for at in range(count)})
    return _script(f'sum([load("many.npz", f"k{{i}}") for i in range({count})])')


def _columns(count: int) -> list[str]:
    np.savetxt("t.csv", np.ones((200, count)), "%d", ",", header=",".join(f"c{at}" for at in range(count)), comments="")
    return ["mean(c)", "c=t.csv:{column}"]


def _entries(count: int) -> list[str]:
    return _script(f"h = {{}}\nfor i in range({count}): h[i] = i\nlen(h)")


def _targets(count: int) -> list[str]:
    return _script(
        f"ws = [x * i for i in range({count})]; L = sum([sum(w^2) for w in ws]); sum([grad(L, w) for w in ws])"
    )


def _order(count: int) -> list[str]:
    return _script("y = sin(x) * exp(x*x)\n" + "y = grad(y, x)\n" * count)


_JOBS: dict[str, tuple[Callable[[int], list[str]], int]] = {
    "terms of a sum, with its gradient": (_terms, 5000),
    "statements, with a gradient": (_statements, 2000),
    "numbers in a literal": (_literal, 20000),
    "keys of a container": (_keys, 2000),
    "files in a batch": (_files, 2000),
    "files by a glob, into rows": (_glob, 10000),
    "calls of `load` on one container": (_loads, 400),
    "columns of a table in a batch": (_columns, 200),
    "entries of a dict": (_entries, 3000),
    "names that each get a gradient": (_targets, 400),
    "order of a derivative of `sin(x) * exp(x*x)`": (_order, 1),
}


def run(options: Namespace) -> None:
    def row(name: str) -> list[str]:
        arguments, usual = _JOBS[name]
        counts = (1, 2) if options.quick else (usual, 10 * usual)
        usages = []
        for count in counts:
            with scratch_folder():
                usages.append(process_usage([*TCALC, *arguments(count)]))
        columns = [(f"{n:,}", f"{u.seconds:.2f}", f"{u.megabytes:.0f}") for n, u in zip(counts, usages, strict=True)]
        return [name, *map(" → ".join, zip(*columns, strict=True))]

    names = [name for name in _JOBS if options.only in name]
    print_table("Ten times the job", ["what grows", "count", "seconds", "peak MB"], map(row, names))
