"""The session behind one call from Python."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tcalc.api.tensors import value_of
from tcalc.display.tensors.plain import plain_text
from tcalc.engine import Settings
from tcalc.errors import DTypeError, Notify, Script, TcalcError
from tcalc.interpreter.library.host import Printer
from tcalc.session import Session


def warn(note: str) -> None:
    """A note is a warning at the line that called tcalc."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    depth = next(
        (at for at, frame in enumerate(frames) if not frame.f_globals.get("__name__", "").startswith("tcalc.")), 0
    )
    warnings.warn(f"tcalc: {note}", RuntimeWarning, stacklevel=depth + 1)


def open_session(
    settings: Settings,
    inputs: object = None,
    seed: int | None = None,
    notify: Notify = warn,
    kind: type[Session] = Session,
) -> Session:
    seed, threads = (int(n) if isinstance(n, np.integer) else n for n in (seed, settings.threads))
    if seed is not None and not (isinstance(seed, int) and seed >= 0):
        raise TcalcError(f"seed must be a whole number from 0 up, not {seed!r}")
    session = kind(settings._replace(threads=threads), notify, seed)
    session.printer = Printer(plain_text, lambda text: sys.stdout.write(text))
    for name, given in by_name(inputs).items():
        session.bind(name, value_of(name, given))
    return session


def by_name(inputs: object) -> Mapping[str, Any]:
    if inputs is None:
        return {}
    if not isinstance(inputs, Mapping) or not all(isinstance(name, str) for name in inputs):
        raise DTypeError("the inputs must be a mapping from names to values", hint='as in {"x": x}')
    return inputs


def script_of(source: object) -> Script:
    if not isinstance(source, str):
        raise DTypeError(f"a program is a string, not {type(source).__name__}")
    return Script(source)
