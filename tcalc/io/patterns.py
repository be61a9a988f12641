"""Paths and keys with `{name}` in them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tcalc.errors import FileError, TcalcError, shorten
from tcalc.io import reading
from tcalc.io.binary import is_possible_name
from tcalc.io.paths import RAW_KEY, format_of, is_path, split_key, split_output
from tcalc.io.registry import ZARR

_NAME = re.compile(r"\{([^\W\d]\w*)\}")
_SEPARATORS = re.compile(f"[/{re.escape(os.sep)}]")

Values = Mapping[str, str]


class Match(NamedTuple):
    """One with a `problem` is a folder or a container that could not be listed, and may lack some values."""

    values: Values
    path: str
    key: str | None = None
    problem: TcalcError | None = None


def is_pattern(text: str) -> bool:
    """An expression can hold braces only in a string or a comment."""
    return bool(_NAME.search(text)) and (is_path(text) or not re.search("[\"'#]", text))


def names_in(text: str) -> list[str]:
    return list(dict.fromkeys(_NAME.findall(text)))


def fill(text: str, values: Values) -> str:
    """Names that have no value stay."""
    return _NAME.sub(lambda found: values.get(found[1], found[0]), text)


def split_folder(path: str) -> tuple[str, str]:
    """The folder before the first name, with its separator, and the rest."""
    first = _NAME.search(path)
    end = max(
        (found.end() for found in _SEPARATORS.finditer(path, 0, first.start() if first else len(path))), default=0
    )
    return path[:end], path[end:]


class _Part:
    """One part of a path, or a key."""

    def __init__(self, text: str, *, hides_dotfiles: bool = True) -> None:
        self.text = text
        self.names = names_in(text)
        pieces, seen = [r"(?!\.)" if hides_dotfiles and not text.startswith(".") else ""], set()
        for position, piece in enumerate(_NAME.split(text)):
            if position % 2:
                group = f"n{self.names.index(piece)}"
                pieces.append(f"(?P={group})" if piece in seen else f"(?P<{group}>.+)")
                seen.add(piece)
            else:
                pieces.append(re.escape(piece))
        self._expression = re.compile("".join(pieces), re.DOTALL)

    def match(self, text: str, known: Values) -> Values | None:
        """What is `known`, and the values of this part's further names."""
        if known and all(name in known for name in self.names):
            return known if fill(self.text, known) == text else None
        found = self._expression.fullmatch(text)
        if not found:
            return None
        values = dict(zip(self.names, found.groups(), strict=True))
        return {**known, **values} if all(known.get(name, value) == value for name, value in values.items()) else None


class Pattern:
    """An input."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.path, self.key = split_key(text)
        self.names = names_in(text)
        self.folder, rest = split_folder(self.path)
        self._parts = [_Part(part) for part in _SEPARATORS.split(rest) if part]
        known = format_of(self.path)
        # Without a suffix, `step-{n}:key` is a folder of shards, and `dump{n}:float32[4]` a file.
        has_key = self.key is not None and not RAW_KEY.fullmatch(self.key)
        self._wants_folders = known is ZARR if known else self.path.endswith("/") or has_key
        self._real_folder = os.path.join(os.path.realpath(self.folder), "")

    def matches(self, keys_of: Callable[[str], list[str]]) -> Iterator[Match]:
        part = _Part(self.key or "", hides_dotfiles=False)
        for file in self._files():
            if file.problem or self.key is None or all(name in file.values for name in part.names):
                yield Match(file.values, file.path, self.key and fill(self.key, file.values), file.problem)
                continue
            try:
                keys = keys_of(file.path)
            except TcalcError as error:
                if not file.values:
                    raise
                yield Match(file.values, file.path, None, error)
            else:
                yield from (Match(values, file.path, key) for key in keys if (values := part.match(key, file.values)))

    def _files(self) -> list[Match]:
        if not names_in(self.path):
            return [Match({}, self.path)]
        found, unlisted = [Match({}, self.folder)], []
        for depth, part in enumerate(self._parts, 1):
            parents, found = found, []
            for parent in parents:
                try:
                    found += _children(parent, part, want_folders=depth < len(self._parts) or self._wants_folders)
                except (FileNotFoundError, NotADirectoryError):
                    continue
                except OSError as error:
                    problem = FileError.from_os(parent.path or ".", "list the folder", error)
                    if not parent.values:
                        raise problem from None
                    unlisted.append(parent._replace(problem=problem))
        return found + unlisted

    def takes(self, real_path: str) -> bool:
        """Whether a file at this resolved path would match."""
        if not real_path.startswith(self._real_folder):
            return False
        pieces = _SEPARATORS.split(real_path[len(self._real_folder) :])
        values: Values | None = {}
        for part, piece in zip(self._parts, pieces, strict=False):
            values = None if values is None else part.match(piece, values)
        return values is not None and len(pieces) == len(self._parts)

    def unmatched(self) -> TcalcError:
        hint = ""
        if not os.path.isdir(self.folder or "."):
            hint = f"there is no folder {self.folder}"
        elif self.key is not None and not names_in(self.path) and (keys := reading.keys_of(self.path)):
            hint = f"its keys are like {shorten(keys[0], 100)}"
        return TcalcError(f"no match for {self.text}", hint=hint)


def _children(parent: Match, part: _Part, *, want_folders: bool) -> list[Match]:
    if all(name in parent.values for name in part.names):
        path = os.path.join(parent.path, fill(part.text, parent.values))
        os.lstat(path)
        return [Match(parent.values, path)] if os.path.isdir(path) == want_folders else []
    folder = os.path.join(parent.path, "")
    with os.scandir(folder or ".") as entries:
        return [
            Match(values, folder + entry.name)
            for entry in entries
            if (values := part.match(entry.name, parent.values)) and _is_folder(entry) == want_folders
        ]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False  # A link that leads nowhere is one bad item, and opening it will say why.


class OutputPattern:
    def __init__(self, text: str) -> None:
        self.text = text
        self.names = names_in(text)
        path, self._key = split_output(text)
        self.is_shared = bool(names_in(self._key or ""))
        """Whether many items write into one container, each under its own key."""
        self.folder, self._rest = split_folder(path)
        self._own_climbs = _SEPARATORS.split(self._rest).count("..")

    def fill(self, values: Values) -> str:
        """In the path, values may hold separators, which make folders, but only below the pattern's own."""
        if not self.names:
            return self.text
        rest = fill(self._rest, values)
        climbs = ".." in rest and _SEPARATORS.split(rest).count("..") > self._own_climbs
        if climbs or _SEPARATORS.match(rest) or os.path.splitdrive(rest)[0]:
            raise FileError(self.folder + rest, f"this would lead out of the output folder {self.folder or './'}")
        if not is_possible_name(self.folder + rest) or self.folder + rest == "-":
            raise FileError(self.folder + rest, "this cannot be the name of a file")
        return self.folder + rest + ("" if self._key is None else f":{fill(self._key, values)}")
