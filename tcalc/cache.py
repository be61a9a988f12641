"""The user's own cache folder, for the built grammar and for kernels."""

from __future__ import annotations

import os

import platformdirs


def cache_folder() -> str | None:
    """The folder, made if need be, or None where that fails: a cache only ever saves time."""
    folder = os.environ.get("TCALC_CACHE") or platformdirs.user_cache_dir("tcalc", appauthor=False)
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError:
        return None
    return folder
