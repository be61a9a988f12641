"""Computes results into files, all or none. The command line, the REPL and the Python API all write through here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from tcalc import io
from tcalc.dtypes import SPELLINGS
from tcalc.engine import Program
from tcalc.errors import DTypeError, FileError, TcalcError, printable
from tcalc.io.container import listing
from tcalc.io.paths import format_of
from tcalc.ops.guards import guarded, machine_arithmetic
from tcalc.ops.pointwise.arithmetic import abs_, trunc
from tcalc.ops.pointwise.casts import astype
from tcalc.ops.pointwise.logic import isfinite, not_equal
from tcalc.ops.sparse.tensor import Sparse
from tcalc.session import Result, Session, run_program
from tcalc.storage import SparseArray, Store, Tensor

_PAST_FLOAT4 = 7
"""It has no inf or NaN: from here on a value would be cut to 6, and not rounded."""


class Place(NamedTuple):
    """A key in a file. Where the user named the key, the write `merges`: the rest of the file stays."""

    path: str
    key: str
    merges: bool = False
    stored_as: str = ""
    """The narrow float that the file holds the result in, if any."""


Target = Place | Store
"""A store lies in a file that someone else puts in place."""


def place_of(output: str, name: str, stored_as: str = "") -> Place:
    """Where `PATH` or `PATH:KEY` puts the result of that name."""
    path, key = io.split_output(output)
    if key is not None and not io.is_container_output(path):
        raise FileError(path, "tcalc writes no keys to this format", hint="write to a .safetensors, .npz or .h5 file")
    return Place(path, key or name, key is not None, stored_as)


def save_results(
    session: Session,
    output: str,
    results: Mapping[str, Result],
    stored_as: Mapping[str, str] | None = None,
    kept: io.Container | None = None,
) -> None:
    values = list(results.values())
    places = [place_of(output, name, (stored_as or {}).get(name, "")) for name in results]
    deliver(session, session.program(values), values, places, kept=kept, copies=[output] if kept else [])


def takes_keys(output: str) -> bool:
    """Whether it is a whole file that holds tensors by key."""
    return io.split_output(output)[1] is None and io.is_container_output(output)


def open_kept(session: Session, path: str, outputs: Sequence[str]) -> io.Container:
    """The container that --keep names."""
    files = [file for file, _ in map(io.split_output, outputs) if io.is_container_output(file)]
    if not files:
        raise TcalcError("--keep needs an output that is a container", hint="add -o 'merged.safetensors:{key}'")
    if not isinstance(kept := io.open_file(path, session.notify), io.Container):
        raise FileError(path, "this is one tensor, and --keep needs a container")
    note_unkept(session, kept, files)
    return kept


def note_unkept(session: Session, kept: io.Container, files: Sequence[str]) -> None:
    if kept.skipped and not all(format_of(file) is format_of(kept.path) for file in files):
        session.notify(printable(f"{kept.path}: only tensors are kept, and not {listing(kept.skipped)}"))


def as_stored(result: Result, stored_type: str) -> Result:
    """The result rounded to the type that --store names. A narrow float is still float32."""
    if isinstance(result, Sparse):
        raise DTypeError("--store takes dense tensors", hint="use dense(x)")
    with machine_arithmetic():  # One message for every kind of loss.
        cast = astype(result, SPELLINGS.get(stored_type, stored_type))
    if cast is result or cast.dtype.kind == "b":
        return cast
    if not cast.dtype.is_inexact:
        lost = not_equal(cast, trunc(result))
    elif stored_type == "float4_e2m1fn":
        lost = ~(abs_(result) < _PAST_FLOAT4)
    else:
        lost = isfinite(result) & ~isfinite(cast)
    hint = "clip or scale the values first, or choose a wider type"
    return guarded(cast, lost, f"overflow: --store met a value that {stored_type} cannot hold", hint)


def deliver(
    session: Session,
    program: Program,
    results: Sequence[Result],
    targets: Sequence[Target | None],
    feeds: Mapping[Store, Store] | None = None,
    inputs: Collection[io.Location] = (),
    *,
    kept: io.Container | None = None,
    copies: Collection[str] = (),
    before_commit: Callable[[list[Tensor | None]], None] | None = None,
) -> list[Tensor | None]:
    """Runs the program of `results`, and returns those without a target. `inputs` are the files behind `feeds`.

    The `copies` of `kept` are written even if no result goes to them. `before_commit` sees the tensors while the old
    files are still there.
    """
    files: dict[str, dict[str, tuple[Result, Place]]] = {path: {} for path in copies}
    for result, place in zip(results, targets, strict=True):
        if isinstance(place, Place):
            first, _ = files.setdefault(place.path, {}).setdefault(place.key, (result, place))
            if first is not result:
                raise FileError(place.path, f"two results would be written under the key {place.key!r}")
    merged = {target.path for target in targets if isinstance(target, Place) and target.merges}
    with io.Outputs([*session.opened, *inputs], session.scripts) as outputs:
        stores: dict[str, dict[str, Store]] = {path: {} for path in files}
        for path, held in files.items():
            if not any(isinstance(result, Sparse) for result, _ in held.values()):
                specs = {key: io.Spec(result.shape, result.dtype, at.stored_as) for key, (result, at) in held.items()}
                stores[path] |= outputs.add(path, specs, kept, merges=path in merged)
            elif len(held) > 1 or kept:
                raise FileError(path, f"a sparse tensor needs a file of its own, and this would hold {', '.join(held)}")
        # A result that is named twice for one file is written once.
        sinks = [stores[t.path].pop(t.key, None) if isinstance(t, Place) else t for t in targets]
        tensors = run_program(program, results, feeds, sinks)
        for target, tensor in zip(targets, tensors, strict=True):
            if isinstance(target, Place) and isinstance(tensor, SparseArray):
                outputs.add_sparse(target.path, tensor, merges=target.merges)
        if before_commit:
            before_commit(tensors)
    return tensors
