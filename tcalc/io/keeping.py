"""`--keep`: carrying a container's other tensors over into an output, unchanged."""

from __future__ import annotations

import numpy as np

from tcalc.errors import FileError, shorten
from tcalc.io.container import Container
from tcalc.io.narrow import NarrowStore
from tcalc.io.registry import Draft, Format, NewFile, Spec, Specs
from tcalc.io.sliced import boxes_in
from tcalc.storage import OpenFile, Store

_AT_ONCE = 1 << 22


def draft_keeping(known: Format, path: str, tensors: Specs, new_file: NewFile, kept: Container) -> Draft:
    """The keys of `kept` come first, in its order. Its tensors are copied when the others are complete."""
    if hasattr(codec := known.codec, "draft_copying") and kept.file:
        return codec.draft_copying(path, tensors, new_file, kept.file)
    sources = {key: _source(kept, key, known) for key in kept.keys() if key not in tensors}  # noqa: SIM118
    specs = {key: Spec(store.shape, store.dtype, store.stored_as) for key, store in sources.items()} | dict(tensors)
    specs = {key: specs[key] for key in (*kept.keys(), *tensors)}
    if hasattr(codec, "draft_like"):
        draft = codec.draft_like(path, specs, new_file, kept)
    else:
        draft = codec.draft(path, specs, new_file)

    def finish() -> OpenFile:
        for key, source in sources.items():
            _copy(source, draft.stores[key])
        return draft.finish()

    return Draft({key: draft.stores[key] for key in tensors}, finish)


def _source(kept: Container, key: str, known: Format) -> Store:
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
