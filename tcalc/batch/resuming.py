"""Which items are done already, for `--skip-existing` and `--update`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable

from tcalc import io
from tcalc.batch.pairing import Item
from tcalc.errors import TcalcError
from tcalc.io.reading import files_behind


def has_outputs(item: Item) -> bool:
    return not any(each.problem for each in (item, *item.members)) and all(map(io.output_exists, item.outputs))


def is_up_to_date(item: Item, since: float) -> bool:
    """`since` is the last change to the files that every item reads."""
    changed = max(since, last_change(path for path, _ in item.sources.values()))
    return has_outputs(item) and all(os.stat(path).st_mtime_ns >= changed for path in item.files)


def last_change(paths: Iterable[str]) -> float:
    return max(map(_last_change, paths), default=0)


def _last_change(path: str) -> float:
    """A pipe is always new, and a folder or an index of shards is as new as the newest file that it stands for."""
    try:
        if os.path.isdir(path):
            inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
            return max(os.stat(each).st_mtime_ns for each in (path, *inside))
        if path != "-" and os.path.isfile(path):
            return max(os.stat(each).st_mtime_ns for each in (path, *files_behind(path)))
    except (OSError, TcalcError):
        pass  # Running the item will report it.
    return math.inf
