"""A checkpoint in several files, as Hugging Face saves it: a JSON index says which shard holds each tensor."""

from __future__ import annotations

import os
from functools import partial

from tcalc.errors import FileError, Notify, shorten
from tcalc.io.binary import is_possible_name
from tcalc.io.container import Container, Stored
from tcalc.io.formats.json.documents import documents_in, text_of
from tcalc.io.paths import format_of
from tcalc.io.reading import open_file
from tcalc.io.registry import SHARDS
from tcalc.storage import OpenFile


class Shards(Container):
    files: list[str]


def read(file: OpenFile, notify: Notify) -> Shards:
    index, *_ = documents_in(text_of(file), file.label)
    shard_of = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(shard_of, dict) or not all(isinstance(name, str) for name in shard_of.values()):
        raise FileError(file.label, "this is no index of a checkpoint: it has no weight_map from keys to files")
    shards = {name: _open_shard(file, name, notify) for name in dict.fromkeys(shard_of.values())}
    for name, shard in shards.items():
        if unlisted := [key for key in shard.keys() if key not in shard_of]:  # noqa: SIM118
            notify(f"{file.label}: ignoring {shorten(unlisted[0])!r} and whatever else in {name} the index omits")
    members = {key: partial(_member, shards[name], key) for key, name in shard_of.items()}
    found = Shards(file.label, members, metadata=next((shard.metadata for shard in shards.values()), None))
    found.files = [file.path, *(shard.path for shard in shards.values())]
    return found


def _open_shard(index: OpenFile, name: str, notify: Notify) -> Container:
    # Only the name is judged, since a download cache makes each shard a link to a file elsewhere.
    if not is_possible_name(name) or os.path.isabs(name) or ".." in name.replace("\\", "/").split("/") or ":" in name:
        raise FileError(index.label, f"the shard {shorten(name)!r} is outside the checkpoint's folder")
    path = os.path.join(os.path.dirname(index.path), name)
    if not os.path.isfile(path):
        raise FileError(index.label, f"the shard {shorten(name)} is missing", hint="the download may not have finished")
    if format_of(path) is SHARDS or not isinstance(shard := open_file(path, notify), Container):
        raise FileError(index.label, f"the shard {shorten(name)} holds no tensors by key")
    return shard


def _member(shard: Container, key: str) -> Stored:
    if key not in shard:
        raise FileError(shard.path, f"the index puts {shorten(key, 200)!r} in this shard, which does not hold it")
    return shard.get(key)
