"""The values of `NAME=VALUE`."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from tcalc import io
from tcalc.dtypes import SPELLINGS
from tcalc.errors import FileError, TcalcError
from tcalc.interpreter import Value
from tcalc.interpreter.values import from_stored
from tcalc.ops.leaves import stored
from tcalc.session import Session
from tcalc.storage import Declared, Store

STDIN = ("-", "/dev/stdin")
UPSTREAM = "--upstream"
"""Among the inputs, this stands for the upstream gradient, which has no name."""
_ATTRIBUTES = ("shape", "size", "ndim", "dtype", "real", "imag")


class CommandSession(Session):
    """The session of one command. With `shapes_only`, files give their shapes and dtypes, but no data."""

    shapes_only = False
    stdin_taken = False

    def bind_all(self, inputs: Mapping[str, str], opened: Mapping[str, io.Opened] | None = None) -> Value:
        """Binds the inputs in order, and returns the upstream gradient. Those that are `opened` are not read again."""
        upstream = None
        for name, text in inputs.items():
            value = from_stored(opened[name]) if opened and name in opened else self.read_value(text)
            if name == UPSTREAM:
                upstream = value
            else:
                self.bind(name, value)
        return upstream

    def read_value(self, text: str) -> Value:
        """Also a declaration, such as `float32[3,4]`."""
        declaration = re.fullmatch(r"\s*(\w+)\[([0-9,\s]{0,400})\]\s*", text)
        if not declaration or declaration[1] not in SPELLINGS or declaration[1] in self.scope.names:
            try:
                with explaining_file_names(text, self.scope.names):
                    return super().read_value(text)
            except TcalcError:
                if io.is_path(text) or not os.path.isdir(text):
                    raise
            return from_stored(self.open(text, None))  # the bare name of a folder, which may be a checkpoint
        if not self.shapes_only:
            raise TcalcError(f"{text} declares an input without data", hint="add --shapes, or give a file")
        return stored(Declared(tuple(map(int, re.findall("[0-9]+", declaration[2]))), SPELLINGS[declaration[1]]))

    def open(self, path: str, key: str | None) -> io.Opened:
        if path in STDIN:
            self.claim_stdin()
        found = super().open(path, key)
        return without_data(found) if self.shapes_only else found

    def claim_stdin(self) -> None:
        if self.stdin_taken:
            raise TcalcError("stdin can be read only once", hint="save it to a file, or give it a second name: x=- y=x")
        self.stdin_taken = True


@contextlib.contextmanager
def explaining_file_names(text: str, names: Collection[str] = ()) -> Iterator[None]:
    """`a.wav` is an expression, but its error should not be that `a` is unknown."""
    try:
        yield
    except TcalcError:
        path = text.partition(":")[0]
        if text not in names and not io.is_path(text) and os.path.isdir(text):
            raise FileError(text, "this is a folder, and no program", hint=f"tcalc show {text}") from None
        named = re.fullmatch(r"([\w-]+)[\w./-]*\.([a-z][a-z0-9]{0,6})", path)
        is_code = not named or named[1] in (*names, "np", "numpy", "torch", "F") or named[2] in _ATTRIBUTES
        if io.is_path(text) or (is_code and (path in names or not os.path.isfile(path))):
            raise
        hint = f"tcalc reads {', '.join(io.SUFFIXES)}; ./{path} is read if its content is one of these"
        raise FileError(path, "its suffix names no format", hint=hint) from None


def without_data(opened: io.Opened) -> io.Opened:
    return with_stores(opened, lambda key, store: Declared(store.shape, store.dtype).standing_for(store))


def with_stores(opened: io.Opened, replace: Callable[[str | None, Store], Store]) -> io.Opened:
    """With `replace(key, store)` in the place of each dense tensor. Members are still opened only on demand."""
    if isinstance(opened, io.Container):
        return opened.mapped(partial(_replaced, replace))
    return _replaced(replace, None, opened)


def _replaced(replace: Callable[[str | None, Store], Store], key: str | None, tensor: io.Stored) -> io.Stored:
    return replace(key, tensor) if isinstance(tensor, Store) else tensor
