"""The files that one evaluation writes: all of them, or none."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator

from tcalc.errors import FileError
from tcalc.io.binary import is_possible_name, is_same_file
from tcalc.io.container import listing
from tcalc.io.destination import Destination
from tcalc.io.reading import keys_of
from tcalc.io.registry import NPY, SUFFIXES, TABLE, Format, Tensors, format_of
from tcalc.storage import OpenFile, SparseArray, Store


class Outputs:
    """A context whose clean exit puts every added file in place. After an exception nothing of them is left.

    `inputs` are the (path, key) pairs that were read. They are looked at in `add`, so the collection may still grow.
    """

    def __init__(self, inputs: Collection[tuple[str, str | None]] = (), scripts: Collection[str] = ()) -> None:
        self._inputs = inputs
        self._scripts = scripts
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

    def add(self, path: str, tensors: Tensors) -> dict[str, Store]:
        """A C-contiguous store to fill for each tensor, from any thread or process. `-` is stdout."""
        destination, known = self._claim(path, tensors)
        if len(tensors) != 1 and not known.is_container:
            raise FileError(
                destination.label,
                f"this holds one tensor, and there are {len(tensors)}: {listing(tensors)}",
                hint="write to an .npz or a .safetensors file, or give each its own with -o NAME=PATH",
            )
        concrete = {name: (tuple(map(int, shape)), dtype.concrete) for name, (shape, dtype) in tensors.items()}
        with _writing(destination.label):
            draft = known.codec.draft(path, concrete, destination.new_file)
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

    def _destination(self, path: str) -> Destination:
        if not is_possible_name(path):
            raise FileError(repr(path), "this cannot be the name of a file")
        with _writing(path):
            destination = Destination(path)
        if self._destinations.setdefault(os.path.normcase(destination.target), destination) is not destination:
            raise FileError(destination.label, "two outputs would be written to this one file")
        return destination

    def _claim(self, path: str, names: Iterable[str]) -> tuple[Destination, Format]:
        destination = self._destination(path)
        with _writing(path):
            known = format_of(path) or (NPY if destination.is_stream else None)
            if known is None:
                raise FileError(path, "its suffix names no format", hint=f"end it in one of {', '.join(SUFFIXES)}")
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
        if not keys_read or (None in keys_read and not known.is_container):
            return
        held = keys_of(path)
        # A lone column, or a lone tensor that was bound without its key, is the whole file, as in an .npy.
        if len(held) == 1 and (None in keys_read or not known.is_container):
            return
        if dropped := [key for key in held if not (known.is_container and key in names)]:
            raise FileError(
                path,
                f"this is an input, and writing it would drop its {'tensors' if known.is_container else 'columns'} "
                + listing(dropped),
                hint="write to another file",
            )

    def _commit(self) -> None:
        finished = []
        for destination, finish in self._drafts:
            with _writing(destination.label):
                file = finish()
                file.close()
            finished.append((destination, file))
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
