"""What a write keeps. Every output that meets an existing file is decided here.

A write to a key keeps all else. A write of a whole file replaces it, but may drop no part of an input.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from tcalc.errors import FileError, shorten
from tcalc.io.binary import is_same_file, would_drop
from tcalc.io.container import Container, listing
from tcalc.io.narrow import NarrowStore
from tcalc.io.paths import RAW_KEY, Location
from tcalc.io.reading import files_behind, identified, keys_of
from tcalc.io.registry import RAW, TABLE, Draft, FileFormat, Kept, NewFile, Spec, Specs
from tcalc.io.sliced import boxes_in
from tcalc.storage import OpenFile, Store

_AT_ONCE = 1 << 22


def old_contents(
    path: str, known: FileFormat, tensors: Specs, kept: Container | None, inputs: Collection[Location], *, merges: bool
) -> OpenFile | None:
    """The existing file at `path`, if the new one has to start from it. `inputs` are all that was read."""
    if merges:
        return _container_at(path, known)
    sources = {source for source, _ in inputs}
    if any(is_same_file(shard, path) for source in sources for shard in files_behind(source)):
        raise FileError(path, "this is a shard of an input", hint="write to another folder")
    if not (keys_read := {key for source, key in inputs if is_same_file(source, path)}):
        return None
    if offsets := [int(raw[3] or 0) for key in keys_read if key and (raw := RAW_KEY.fullmatch(key))]:
        if min(offsets) and None not in keys_read:
            raise would_drop(path, f"first {min(offsets):,} bytes")
        if known is RAW:
            return None
    file, found = identified(path)
    if found.module == TABLE.module:
        if None not in keys_read and len(columns := keys_of(path)) > 1:
            raise would_drop(path, f"columns {listing(columns)}")
    elif isinstance(whole := found.codec.read(file, lambda note: None), Container):
        held = [*whole.keys(), *whole.skipped]
        written = {*tensors, *((*kept.keys(), *kept.skipped) if kept else ())} if known.writes == "many" else ()
        dropped = [key for key in held if key not in written]
        # A lone tensor that was bound without its key is the whole file, as in an .npy.
        if dropped and not (len(held) == 1 and None in keys_read):
            raise would_drop(path, f"tensors {listing(dropped)}", has_keys=known.writes == "many")
        if not dropped and found is known:
            return file
    if found.module == known.module == TABLE.module:
        return file
    if hasattr(found.codec, "extras") and (extras := found.codec.extras(file)):
        raise would_drop(path, extras, has_keys=known.writes == "many")
    return None


def _container_at(path: str, known: FileFormat) -> OpenFile:
    try:
        file, found = identified(path)
        if found is not known:
            raise FileError(path, f"despite its name, this is {found.description}")
        if not isinstance(known.codec.read(file, lambda note: None), Container):
            raise FileError(path, "this is one sparse tensor, and has no room for keys")
    except FileError as error:
        error.hint = "writing a key keeps the rest of the file; to start afresh, remove it first"
        raise
    return file


def draft_keeping(
    known: FileFormat, path: str, tensors: Specs, new_file: NewFile, old: OpenFile | None, kept: Container | None
) -> Draft:
    """Starts from the `old` file, and adds the container that --keep names. Another format gives just its tensors."""
    files = [old] if old else []
    if kept is None or known.writes != "many":
        return known.codec.draft_onto(path, tensors, new_file, Kept(files))
    if kept.source and kept.source[0] == known.module:
        files = [*(file for file in files if not is_same_file(file.path, kept.source[1].path)), kept.source[1]]
        return known.codec.draft_onto(path, tensors, new_file, Kept(files))
    sources = {key: _source(kept, key, known) for key in kept.keys() if key not in tensors}  # noqa: SIM118
    specs = {key: Spec(store.shape, store.dtype, store.stored_as) for key, store in sources.items()} | dict(tensors)
    specs = {key: specs[key] for key in (*kept.keys(), *tensors)}
    draft = known.codec.draft_onto(path, specs, new_file, Kept(files, kept.metadata))

    def finish() -> OpenFile:
        for key, source in sources.items():
            _copy(source, draft.stores[key])
        return draft.finish()

    return Draft({key: draft.stores[key] for key in tensors}, finish)


def _source(kept: Container, key: str, known: FileFormat) -> Store:
    store = kept.get(key)
    if isinstance(store, Store) and (not store.stored_as or (isinstance(store, NarrowStore) and known.writes_narrow)):
        return store
    kind = store.stored_as if isinstance(store, Store) else "sparse"
    raise FileError(kept.path, f"cannot keep {shorten(key, 200)!r} as it is: the output's format cannot hold {kind}")


def _copy(source: Store, sink: Store) -> None:
    if isinstance(source, NarrowStore) and isinstance(sink, NarrowStore):
        source, sink = source.codes, sink.codes
    size, step = source.layout.size, _AT_ONCE // source.dtype.itemsize
    scratch = np.empty(min(size, step), source.dtype.storage)
    try:
        for start in range(0, size, step):
            for box in boxes_in(source.shape, start, min(start + step, size)):
                values = source.read(source.layout.sliced(box), scratch).ravel()
                sink.write_run(start, values)
                start += len(values)
        source.verify()
    finally:
        source.release()
