"""The files that one evaluation writes: all of them, or none."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar

from tcalc.dtypes import DType, Shape
from tcalc.errors import FileError
from tcalc.io.binary import is_possible_name, is_same_file
from tcalc.io.container import Container, listing
from tcalc.io.destination import Destination
from tcalc.io.paths import Location, format_of
from tcalc.io.reading import files_behind, keys_of, open_file
from tcalc.io.registry import NPY, TABLE, WRITTEN_SUFFIXES, Format, Spec
from tcalc.storage import OpenFile, SparseArray, Store

# Items of a batch share their sessions, so those cannot carry this.
_DRAFTING: ContextVar[tuple[Mapping[str, str], dict[str, str]] | None] = ContextVar("drafting", default=None)


@contextlib.contextmanager
def drafting(folders: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Inside, each output is finished in its folder and left there, for another process's `Outputs.add_draft`.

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

    def __enter__(self) -> Outputs:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        try:
            if failure is None:
                self._commit()
        finally:
            for destination in self._destinations.values():
                destination.remove_files()
            for destination in reversed(self._destinations.values()):
                destination.remove_folders()

    def add(
        self, path: str, tensors: Mapping[str, Spec | tuple[Shape, DType]], kept: Container | None = None
    ) -> dict[str, Store]:
        """A C-contiguous store to fill for each tensor, from any thread or process. `-` is stdout.

        A container also gets the other tensors and the metadata of `kept`.
        """
        destination, known = self._claim(path, [*tensors, *((*kept.keys(), *kept.skipped) if kept else ())])
        if len(tensors) != 1 and known.writes != "many":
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
        with _writing(destination.label):
            if kept and known.writes == "many":
                from tcalc.io.keeping import draft_keeping

                draft = draft_keeping(known, path, specs, destination.new_file, kept)
            else:
                draft = known.codec.draft(path, specs, destination.new_file)
        self._drafts.append((destination, draft.finish))
        return draft.stores

    def add_sparse(self, path: str, array: SparseArray) -> None:
        """A sparse tensor, as the .npz that SciPy reads."""
        destination, known = self._claim(path, ())
        if not hasattr(known.codec, "draft_sparse"):
            raise FileError(
                destination.label, "this format cannot hold a sparse tensor", hint="write to an .npz, or use dense(x)"
            )
        with _writing(destination.label):
            self._drafts.append((destination, known.codec.draft_sparse(path, array, destination.new_file).finish))

    def add_bytes(self, path: str, data: bytes) -> None:
        destination = self._destination(path)
        with _writing(destination.label):
            file = destination.new_file(len(data))
            file.write_from(0, memoryview(data))
        self._drafts.append((destination, lambda: file))

    def add_draft(self, path: str, draft: str) -> None:
        """A finished file, which is moved. See `drafting`."""
        import shutil

        destination = self._destination(path)
        with _writing(destination.label):
            file = destination.new_file(0)
            shutil.move(draft, file.path)
        self._drafts.append((destination, lambda: file))

    def _destination(self, path: str) -> Destination:
        if not is_possible_name(path):
            raise FileError(repr(path), "this cannot be the name of a file")
        with _writing(path):
            destination = Destination(path, self._drafting[0][path] if self._drafting else None)
        if self._destinations.setdefault(os.path.normcase(destination.target), destination) is not destination:
            raise FileError(destination.label, "two outputs would be written to this one file")
        return destination

    def _claim(self, path: str, names: Iterable[str]) -> tuple[Destination, Format]:
        destination = self._destination(path)
        with _writing(path):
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
            if known is not NPY:
                self._protect_input(path, known, set(names))
        return destination, known

    def _protect_input(self, path: str, known: Format, names: set[str]) -> None:
        keys_read = {key for source, key in self._inputs if is_same_file(source, path)}
        sources = {source for source, _ in self._inputs}
        if any(is_same_file(shard, path) for source in sources for shard in files_behind(source)):
            raise FileError(path, "this is a shard of an input", hint="write to another folder")
        if not keys_read:
            return
        is_table, held = known.module == TABLE.module, keys_of(path)
        whole = open_file(path, lambda note: None) if held and (None in keys_read or not is_table) else None
        if whole is not None and not isinstance(whole, Container):
            return
        if whole and not is_table:
            held += whole.skipped
        # A lone column, or a lone tensor that was bound without its key, is the whole file, as in an .npy.
        if len(held) == 1 and (None in keys_read or is_table):
            return
        if dropped := [key for key in held if not (known.writes == "many" and key in names)]:
            what = "columns" if is_table else "tensors"
            hint = "write to another file" + (f", or add --keep {path}" if known.writes == "many" else "")
            raise FileError(
                path, f"this is an input, and writing it would drop its {what} {listing(dropped)}", hint=hint
            )

    def _commit(self) -> None:
        finished = []
        for destination, finish in self._drafts:
            with _writing(destination.label):
                file = finish()
                file.close()
            finished.append((destination, file))
        if self._drafting:
            self._drafting[1].update({destination.path: destination.leave(file) for destination, file in finished})
            return
        # Streams go first: they can still fail, and a rename cannot be taken back.
        for destination, file in sorted(finished, key=lambda pair: not pair[0].is_stream):
            with _writing(destination.label):
                destination.deliver(file)


def refuse_scripts(path: str, scripts: Collection[str]) -> None:
    if any(is_same_file(script, path) for script in scripts):
        raise FileError(path, "this is the script, and the result would replace it", hint="write to another file")


@contextlib.contextmanager
def _writing(label: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError.from_os(label, "write", error) from None
