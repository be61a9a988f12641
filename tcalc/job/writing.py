"""Computes results into files, all or none. The command line, the REPL and the Python API all write through here."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tcalc import io
from tcalc.engine import Program
from tcalc.errors import FileError
from tcalc.ops.sparse.tensor import Sparse
from tcalc.session import Result, Session, run_program
from tcalc.storage import SparseArray, Store, Tensor

Target = tuple[str, str]
"""A path, and the name of a result in that file."""


def save_results(session: Session, path: str, results: Mapping[str, Result]) -> None:
    values = list(results.values())
    deliver(session, session.program(values), values, [(path, name) for name in results])


def deliver(
    session: Session,
    program: Program,
    results: Sequence[Result],
    targets: Sequence[Target | None],
    feeds: Mapping[Store, Store] | None = None,
    inputs: Collection[tuple[str, str | None]] = (),
) -> list[Tensor | None]:
    """Runs the program of `results`, and returns those without a target. `inputs` are the files behind `feeds`."""
    files: dict[str, dict[str, Result]] = {}
    for result, target in zip(results, targets, strict=True):
        if target:
            files.setdefault(target[0], {})[target[1]] = result
    with io.Outputs([*session.opened, *inputs], session.scripts) as outputs:
        stores = {path: _add(outputs, path, contents) for path, contents in files.items()}
        # A result that is named twice for one file is written once.
        sinks = [stores[target[0]].pop(target[1], None) if target else None for target in targets]
        tensors = run_program(program, results, feeds, sinks)
        for target, tensor in zip(targets, tensors, strict=True):
            if target and isinstance(tensor, SparseArray):
                outputs.add_sparse(target[0], tensor)
    return tensors


def _add(outputs: io.Outputs, path: str, contents: dict[str, Result]) -> dict[str, Store]:
    if not any(isinstance(result, Sparse) for result in contents.values()):
        return dict(outputs.add(path, {name: (result.shape, result.dtype) for name, result in contents.items()}))
    if len(contents) > 1:
        raise FileError(path, f"a sparse tensor needs a file of its own, and this would hold {', '.join(contents)}")
    return {}
