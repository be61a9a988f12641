"""The files that the tests of show, diff and check look at."""

from pathlib import Path

import numpy as np

HOSTILE_NAMES = ["[bold red]x[/]", "\x1b[2Jx", "a\nb: ok", "=cmd(1)", ":smile:", "größe"]


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def save(folder=".", /, **arrays):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(Path(folder, f"{name}.npy"), array)


def changed(array, where, value):
    copy = array.copy()
    copy[where] = value
    return copy
