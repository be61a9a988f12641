"""Zarr, versions 2 and 3: a folder that is an array in chunks, or a group of such folders."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import zarr

from tcalc.dtypes import from_numpy
from tcalc.errors import FileError, Notify, shorten
from tcalc.io.binary import checked_shape, label_of, library_errors, no_warnings
from tcalc.io.container import Container, Member, Opened, failing_alone
from tcalc.io.reading import marker_in
from tcalc.io.registry import ZARR
from tcalc.io.sliced import Sliced
from tcalc.storage import OpenFile, Store

# An array may name any codec, and one of them, pickle, runs code.
_HARMLESS = {
    *("bytes", "transpose", "sharding_indexed"),
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "pcodec", "zfpy"),
    *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
}


def read(file: OpenFile, notify: Notify) -> Opened:
    if os.path.basename(file.path) not in ZARR.markers:
        raise FileError(file.label, "a Zarr store is a folder, and this is a file")
    if isinstance(root := _node(file), zarr.Array):
        if store := _store(file, root):
            return store
        raise FileError(file.label, f"this array holds {root.dtype}, which tcalc cannot compute with")
    members: dict[str, Member] = {}
    skipped, top = {}, os.path.dirname(file.path)
    within = {top: {os.path.realpath(top)}}
    for folder, folders, files in os.walk(top, followlinks=True):
        folders.sort()
        for path in (os.path.join(folder, name) for name in files if not name.startswith(".")):
            if not os.path.exists(path):
                key = os.path.relpath(path, top).replace(os.sep, "/")
                members[key] = FileError(label_of(file, key), "this is a link that leads nowhere")
        if folder == top:
            continue
        if not (marked := marker_in(folder)):
            folders.clear()
            continue
        with failing_alone(members, key := os.path.relpath(folder, top).replace(os.sep, "/")):
            marker = OpenFile(marked[1], label=label_of(file, key))
            if isinstance(node := _node(marker), zarr.Group):
                if (real := os.path.realpath(folder)) not in (above := within[os.path.dirname(folder)]):
                    within[folder] = {*above, real}
                    continue
                skipped[key] = "a link to a group that holds it"
            elif _store(marker, node):
                members[key] = partial(_open_member, marker)
            else:
                skipped[key] = "text or another kind of value"
        folders.clear()
    return Container(file.label, members, is_sorted=True, skipped=skipped)


def _node(marker: OpenFile) -> Any:
    with library_errors(marker.label, "its Zarr metadata is damaged or unsupported"), no_warnings():
        folder = zarr.storage.LocalStore(os.path.dirname(marker.path), read_only=True)
        return zarr.open(folder, mode="r")


def _open_member(marker: OpenFile) -> Store:
    store = _store(marker, _node(marker))
    assert store
    return store


def _store(marker: OpenFile, array: Any) -> Store | None:
    if array.dtype.kind == "V" or not (dtype := from_numpy(array.dtype)):
        return None
    with no_warnings():
        described = array.metadata.to_dict()
    for name in _codec_names([described.get(field) for field in ("compressor", "filters", "codecs")]):
        if name.removeprefix("numcodecs.") not in _HARMLESS:
            raise FileError(marker.label, f"it needs the codec {shorten(name)}, which is not known to be harmless")
    shape = checked_shape(marker.label, array.shape)
    return Sliced(marker, dtype, shape, array.chunks, partial(contextlib.nullcontext, array))


def _codec_names(described: Any) -> Iterator[str]:
    """A sharding codec holds further codecs."""
    if isinstance(described, dict):
        yield str(described.get("id") or described.get("name"))
        if isinstance(settings := described.get("configuration"), dict):
            yield from [f"numcodecs.{settings['id']}"] if "id" in settings else []
            yield from _codec_names([settings.get("codecs"), settings.get("index_codecs")])
    elif isinstance(described, list | tuple):
        for part in described:
            yield from _codec_names(part)
    elif described is not None:
        yield str(getattr(described, "codec_id", described))
