"""The user's own cache folder, for the built grammar, the index of functions, and kernels.

It holds a pickle and shared objects, so whoever can write there can run code as this user.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator


def cache_file(name: str) -> str | None:
    """A path that only this user can have written, or None where there is none: a cache only ever saves time."""
    if (folder := cache_folder()) is None:
        return None
    path = os.path.join(folder, name)
    try:
        if not _is_private(os.lstat(path)):
            os.unlink(path)
    except FileNotFoundError:
        pass
    except OSError:
        return None
    return path


def cache_folder() -> str | None:
    """`TCALC_CACHE`, or where that is unset or open to other users, the default folder. It is made if need be."""
    for folder in _candidates():
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            resolved = os.path.realpath(folder)
            if _is_private(os.stat(resolved)) and all(_guards_entries(os.stat(above)) for above in _parents(resolved)):
                return resolved
        except OSError:
            return None
    return None


def _candidates() -> Iterator[str]:
    if chosen := os.environ.get("TCALC_CACHE"):
        yield chosen
    import platformdirs

    yield platformdirs.user_cache_dir("tcalc", appauthor=False)


def _parents(path: str) -> Iterator[str]:
    while (above := os.path.dirname(path)) != path:
        yield (path := above)


def _is_private(status: os.stat_result) -> bool:
    """Windows has no such modes, and keeps a user's folders private by other means."""
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _guards_entries(folder: os.stat_result) -> bool:
    """Whether no other user can swap what lies in a folder. A group with the user's own number is theirs alone."""
    if os.name != "posix":
        return True
    others = stat.S_IWOTH | (0 if folder.st_gid == os.getegid() == os.geteuid() else stat.S_IWGRP)
    return folder.st_uid in (0, os.geteuid()) and bool(folder.st_mode & stat.S_ISVTX or not folder.st_mode & others)
