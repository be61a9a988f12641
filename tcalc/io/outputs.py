"""The files that one evaluation writes: all of them, or none."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar

from tcalc import signals
from tcalc.dtypes import DType, Shape
from tcalc.errors import FileError
from tcalc.io.binary import is_possible_name, is_same_file
from tcalc.io.container import Container, listing
from tcalc.io.destination import Destination, writing
from tcalc.io.journal import locked
from tcalc.io.paths import Location, format_of
from tcalc.io.registry import NPY, TABLE, WRITTEN_SUFFIXES, FileFormat, Spec, Specs
from tcalc.storage import OpenFile, SparseArray, Store

# Items of a batch share their sessions, so those cannot carry this.
_DRAFTING: ContextVar[tuple[Mapping[str, str], dict[str, str]] | None] = ContextVar("drafting", default=None)


@contextlib.contextmanager
def drafting(folders: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Inside, an output that has a folder is finished there and left, for someone else to put in place.

    Both `folders` and the drafts that this gives are by the outputs' paths.
    """
    drafts: dict[str, str] = {}
    token = _DRAFTING.set((folders, drafts))
    try:
        yield drafts
    finally:
        _DRAFTING.reset(token)


class Outputs:
    """A context whose clean exit puts every added file in place. After an exception nothing of them is left.

    `inputs` are the (path, key) pairs that were read. They are looked at in `add`, so the collection may still grow.
    """

    def __init__(self, inputs: Collection[Location] = (), scripts: Collection[str] = ()) -> None:
        self._inputs = inputs
        self._scripts = scripts
        self._drafting = _DRAFTING.get()
        self._destinations: dict[str, Destination] = {}
        self._drafts: list[tuple[Destination, Callable[[], OpenFile]]] = []
        self._merged: set[Destination] = set()

    def __enter__(self) -> Outputs:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            if failure is None:
                self._commit()
        finally:
            with signals.held():
                for destination in self._destinations.values():
                    destination.remove_files()
                for destination in reversed(self._destinations.values()):
                    destination.remove_folders()

    def add(
        self,
        path: str,
        tensors: Mapping[str, Spec | tuple[Shape, DType]],
        kept: Container | None = None,
        *,
        merges: bool = False,
    ) -> dict[str, Store]:
        """A C-contiguous store to fill for each tensor, from any thread or process. `-` is stdout.

        A container also gets the other tensors and the metadata of `kept`. One that `merges` keeps what it has.
        """
        destination, known = self._claim(path)
        if len(tensors) != 1 and known.writes != "many" and not (tensors and known.module == TABLE.module):
            raise FileError(
                destination.label,
                f"this holds one tensor, and there are {len(tensors)}: {listing(tensors)}",
                hint="write to an .npz or a .safetensors file, or give each its own with -o NAME=PATH",
            )
        specs = {name: Spec(*tensor) for name, tensor in tensors.items()}
        specs = {
            name: Spec(tuple(map(int, shape)), dtype.concrete, narrow) for name, (shape, dtype, narrow) in specs.items()
        }
        if not known.writes_narrow and (narrow := next(filter(None, (spec.stored_as for spec in specs.values())), "")):
            hint = f"write to a .safetensors or a .bin file, or keep the rounded values in float32 with {narrow}(x)"
            raise FileError(destination.label, f"this format cannot hold {narrow}", hint=hint)
        with writing(destination.label):
            old = self._old_contents(destination, known, specs, kept, merges)
            if hasattr(known.codec, "draft_onto"):
                from tcalc.io.keeping import draft_keeping

                draft = draft_keeping(known, path, specs, destination.new_file, old, kept)
            else:
                draft = known.codec.draft(path, specs, destination.new_file)
        self._drafts.append((destination, draft.finish))
        return draft.stores

    def add_sparse(self, path: str, array: SparseArray, *, merges: bool = False) -> None:
        """A sparse tensor, as the .npz that SciPy reads."""
        destination, known = self._claim(path)
        if not hasattr(known.codec, "draft_sparse"):
            raise FileError(
                destination.label, "this format cannot hold a sparse tensor", hint="write to an .npz, or use dense(x)"
            )
        if self._old_contents(destination, known, {}, None, merges):
            raise FileError(destination.label, "a sparse tensor needs a file of its own", hint="use dense(x)")
        with writing(destination.label):
            self._drafts.append((destination, known.codec.draft_sparse(path, array, destination.new_file).finish))

    def add_empty(self, path: str) -> OpenFile:
        """A file for the caller to fill."""
        destination = self._destination(path)
        with writing(destination.label):
            file = destination.new_file(0)
        self._drafts.append((destination, lambda: file))
        return file

    def add_bytes(self, path: str, data: bytes) -> None:
        with writing(path):
            self.add_empty(path).write_from(0, memoryview(data))

    def add_draft(self, path: str, draft: str) -> None:
        """A finished file, which is moved. See `drafting`."""
        import shutil

        with writing(path):
            shutil.move(draft, self.add_empty(path).path)

    def _destination(self, path: str) -> Destination:
        if not is_possible_name(path):
            raise FileError(repr(path), "this cannot be the name of a file")
        with writing(path):
            destination = Destination(path, self._drafting[0].get(path) if self._drafting else None)
        if self._destinations.setdefault(os.path.normcase(destination.target), destination) is not destination:
            raise FileError(destination.label, "two outputs would be written to this one file")
        return destination

    def _claim(self, path: str) -> tuple[Destination, FileFormat]:
        destination = self._destination(path)
        with writing(path):
            known = format_of(path) or (NPY if destination.is_stream else None)
            if known is None or not known.writes:
                problem = f"tcalc does not write {known.description}" if known else "its suffix names no format"
                raise FileError(path, problem, hint=f"end it in one of {', '.join(WRITTEN_SUFFIXES)}")
            if known is not TABLE and destination.is_terminal:
                raise FileError(
                    destination.label,
                    "binary .npy data is not written to a terminal",
                    hint="redirect it, or name a file",
                )
        if destination.status and not destination.is_stream:
            refuse_scripts(path, self._scripts)
        return destination, known

    def _old_contents(
        self, destination: Destination, known: FileFormat, tensors: Specs, kept: Container | None, merges: bool
    ) -> OpenFile | None:
        if merges:
            self._merged.add(destination)
        if destination.is_stream or not (destination.status and destination.status.st_size):
            return None
        from tcalc.io.keeping import old_contents

        return old_contents(destination.path, known, tensors, kept, self._inputs, merges=merges)

    def _commit(self) -> None:
        finished = []
        for destination, finish in self._drafts:
            with writing(destination.label):
                file = finish()
                file.flush()
            finished.append((destination, file))
        signals.raise_if_stopped()
        # Streams go first: they can still fail, and a rename cannot be taken back.
        for destination, file in finished:
            if destination.is_stream and not destination.draft_folder:
                with writing(destination.label):
                    destination.deliver(file)
        with signals.held(), contextlib.ExitStack() as locks:
            merged = [destination for destination in self._merged if not destination.is_stream]
            for folder in sorted({os.path.dirname(each.target) for each in merged if not each.draft_folder}):
                locks.enter_context(locked(folder))
            for destination in merged:
                destination.require_unchanged()
            for destination, file in finished:
                if self._drafting and destination.draft_folder:
                    self._drafting[1][destination.path] = destination.leave(file)
                elif not destination.is_stream:
                    with writing(destination.label):
                        destination.deliver(file)


def refuse_scripts(path: str, scripts: Collection[str]) -> None:
    if any(is_same_file(script, path) for script in scripts):
        raise FileError(path, "this is the script, and the result would replace it", hint="write to another file")
