"""Built kernels on disk, shared between runs."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from typing import TypeVar

from tcalc.cache import cache_file

Loaded = TypeVar("Loaded")
_DIGEST = hashlib.sha256().digest_size


def load_cached(key: str, suffix: str, build: Callable[[str], None], load: Callable[[str], Loaded]) -> Loaded:
    """Loads the file for `key`, which `build` writes to a given path unless a sound copy is cached.

    A file ends in its own digest, which loaders ignore: loading a damaged library could crash or compute nonsense.
    """
    name = hashlib.sha256(key.encode()).hexdigest()[:32] + suffix
    cached = cache_file(name)
    if cached and _is_sound(cached):
        return load(cached)
    import tempfile

    try:
        workshop = tempfile.TemporaryDirectory(dir=cached and os.path.dirname(cached), ignore_cleanup_errors=True)
    except OSError:
        workshop = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with workshop as place:
        path = os.path.join(place, name)
        build(path)
        with open(path, "r+b") as file:
            file.write(hashlib.sha256(file.read()).digest())
        loaded = load(path)
        if cached:
            with contextlib.suppress(OSError):
                os.chmod(path, 0o700)
                os.replace(path, cached)
    return loaded


def _is_sound(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError:
        return False
    return hashlib.sha256(content[:-_DIGEST]).digest() == content[-_DIGEST:]
