"""Which module defines each function, so that start-up imports only those that a program uses.

The index lives in the user's cache. It is made again, by importing every module, whenever one of them has changed.
"""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Mapping

from tcalc.cache import cache_file

_ROOT = os.path.dirname(__file__)
_NAME = f"functions-{zlib.crc32(os.fsencode(_ROOT)):08x}"


def modules() -> dict[str, os.stat_result]:
    """Every module in the folders of the families."""
    folders = [folder for folder in os.scandir(_ROOT) if folder.is_dir() and folder.name[0].isalpha()]
    return {
        f"{__package__}.{folder.name}.{file.name.removesuffix('.py')}": file.stat()
        for folder in folders
        for file in os.scandir(folder)
        if file.name.endswith(".py") and file.name[0].isalpha()
    }


def _stamp() -> str:
    return repr(sorted((module, status.st_size, status.st_mtime_ns) for module, status in modules().items()))


def read() -> dict[str, str] | None:
    """The module for each name, or None if there is no current index. Its stamp comes last, to show it is whole."""
    with contextlib.suppress(OSError, ValueError), open(cache_file(_NAME) or "", encoding="utf-8") as file:
        *lines, stamp = file.read().split("\n")
        if stamp == _stamp():
            return dict(map(str.split, lines))
    return None


def write(index: Mapping[str, str]) -> None:
    if path := cache_file(_NAME):
        draft = f"{path}.{os.getpid()}"
        with contextlib.suppress(OSError):
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
                file.write("".join(f"{name} {module}\n" for name, module in index.items()) + _stamp())
            os.replace(draft, path)
