"""Paths and keys with `{name}` or a shell's wildcards in them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tcalc.errors import FileError, TcalcError, shorten
from tcalc.io import reading
from tcalc.io.binary import is_possible_name
from tcalc.io.paths import RAW_KEY, format_of, is_path, split_key, split_output, without_suffix
from tcalc.io.registry import ZARR

_NAME = re.compile(r"\{([^\W\d]\w*)\}")
_SEPARATORS = re.compile(f"[/{re.escape(os.sep)}]")
_STAR, _WILDCARD = re.compile(r"(\*+)"), re.compile(r"(\*+|\?|\[[^]/]+\])")
# A glob such as `*`, `img/*` or `img/cat_*` has no suffix to mark it as a path, but cannot be an expression either.
_GLOB_WITHOUT_SUFFIX = re.compile(r"(?=\*|.*/\*|.*/.*\*\Z)[\w./~{}*?+@-]+")

FILE, STEM, KEY = "file", "stem", "key"
"""The names that a glob defines. For `img/**/*.npy`, they may be `img/cat/1.npy` and `cat/1`; KEY is a matched key."""

Values = Mapping[str, str]


class Match(NamedTuple):
    """A file or key, with the values of the names. A `problem` is a folder or container that could not be listed."""

    values: Values
    path: str
    key: str | None = None
    problem: TcalcError | None = None


def is_pattern(text: str) -> bool:
    """Whether an input has a `{name}` or a wildcard. Braces in an expression's string or comment do not count."""
    if _NAME.search(text):
        return is_path(text) or not re.search("[\"'#]", text)
    return any(_globs_in(text))


def _globs_in(text: str) -> tuple[re.Pattern[str] | None, bool]:
    """The regex for the path's wildcards if it has any, and whether the key has one. What exists is taken literally."""
    if not (is_path(text) or _GLOB_WITHOUT_SUFFIX.fullmatch(text)):
        return None, False
    path, key = split_key(text)
    wildcards, exists = _STAR if _NAME.search(path) else _WILDCARD, os.path.lexists(path)
    is_key_wild = "*" in (key or "") and not (exists and key in reading.keys_of(path))
    return wildcards if not exists and wildcards.search(split_folder(path, wildcards)[1]) else None, is_key_wild


def names_in(text: str) -> list[str]:
    return list(dict.fromkeys(_NAME.findall(text)))


def fill(text: str, values: Values) -> str:
    """Replaces each `{name}` that has a value."""
    return _NAME.sub(lambda found: values.get(found[1], found[0]), text)


def split_folder(path: str, wildcards: re.Pattern[str] | None = None) -> tuple[str, str]:
    """The folder before the first name or wildcard, with its separator, and the rest."""
    end = 0
    for separator in _SEPARATORS.finditer(path):
        part = path[end : separator.start()]
        if _NAME.search(part) or (wildcards and wildcards.search(part) and not os.path.isdir(path[: separator.end()])):
            break
        end = separator.end()
    return path[:end], path[end:]


class _Part:
    """The pattern for one name of a file or folder, or for a key."""

    def __init__(self, text: str, wildcards: re.Pattern[str] | None, *, hides_dotfiles: bool = True) -> None:
        self.text = text
        self.is_wild = bool(wildcards and wildcards.search(text))
        self.names = names_in(text)
        pieces, seen = [r"(?!\.)" if hides_dotfiles and not text.startswith(".") else ""], set()
        for position, piece in enumerate(_NAME.split(text)):
            if position % 2:
                group = f"n{self.names.index(piece)}"
                pieces.append(f"(?P={group})" if piece in seen else f"(?P<{group}>.+)")
                seen.add(piece)
            else:
                runs = wildcards.split(piece) if wildcards else [piece]
                pieces += [_translated(run) if at % 2 else re.escape(run) for at, run in enumerate(runs)]
        self._expression = re.compile("".join(pieces), re.DOTALL)

    def is_fixed_by(self, known: Values) -> bool:
        return not self.is_wild and all(name in known for name in self.names)

    def match(self, text: str, known: Values) -> Values | None:
        """The `known` values and those that `text` adds. None if it does not match, or contradicts them."""
        if known and self.is_fixed_by(known):
            return known if fill(self.text, known) == text else None
        found = self._expression.fullmatch(text)
        if not found:
            return None
        values = dict(zip(self.names, found.groups(), strict=True))
        return {**known, **values} if all(known.get(name, value) == value for name, value in values.items()) else None


def _translated(wildcard: str) -> str:
    import fnmatch

    return fnmatch.translate(wildcard)[:-2]  # less the anchor at its end


class Pattern:
    """An input with names or wildcards. A glob defines `STEM` only `with_stem`, since each name is a column of rows."""

    def __init__(self, text: str, *, with_stem: bool = False) -> None:
        self.text = text
        self.path, self.key = split_key(text)
        wildcards, is_key_wild = _globs_in(text)
        self.is_glob = bool(wildcards)
        self.spans_files = self.is_glob or bool(names_in(self.path))
        own = [*([FILE] if wildcards else []), *([STEM] if wildcards and with_stem else [])]
        own += [KEY] if is_key_wild else []
        if taken := [name for name in own if name in names_in(text)]:
            raise TcalcError(f"in {text}, {{{taken[0]}}} is what the * matches", hint="use another name in the braces")
        self.names = [*names_in(text), *own]
        self.folder, rest = split_folder(self.path, wildcards)
        parts = [part for part in _SEPARATORS.split(rest) if part]
        self._parts = [_Part(part, wildcards) for part in ([*parts, "*"] if parts[-1:] == ["**"] else parts)]
        self._key = _Part(self.key or "", _STAR if is_key_wild else None, hides_dotfiles=False)
        known = format_of(self.path)
        # Without a suffix, `step-{n}:key` is a folder of shards, and `dump{n}:float32[4]` a file.
        has_key = self.key is not None and not RAW_KEY.fullmatch(self.key)
        self._wants_folders = known is ZARR if known else self.path.endswith("/") or has_key
        self._real_folder = os.path.join(os.path.realpath(self.folder), "")

    def matches(self, keys_of: Callable[[str], list[str]]) -> Iterator[Match]:
        for file in map(self._named, self._files()) if self.is_glob else self._files():
            if file.problem or self.key is None or self._key.is_fixed_by(file.values):
                yield Match(file.values, file.path, self.key and fill(self.key, file.values), file.problem)
                continue
            try:
                keys = keys_of(file.path)
            except TcalcError as error:
                if not file.values:
                    raise
                yield Match(file.values, file.path, None, error)
                continue
            for key in keys:
                if (values := self._key.match(key, file.values)) is not None:
                    yield Match({**values, KEY: key} if self._key.is_wild else values, file.path, key)

    def _named(self, file: Match) -> Match:
        values = {**file.values, FILE: file.path}
        if STEM in self.names and STEM not in values:
            fixed = next((at for at, part in enumerate(self._parts) if part.is_wild), 0)
            values[STEM] = _stem("/".join(_SEPARATORS.split(file.path[len(self.folder) :])[fixed:]))
        return file._replace(values=values)

    def _files(self) -> list[Match]:
        if not self.spans_files:
            return [Match({}, self.path)]
        found, unlisted = [Match({}, self.folder)], []
        for depth, part in enumerate(self._parts, 1):
            parents, found = found, []
            for parent in parents:
                try:
                    children = _children(parent, part, want_folders=depth < len(self._parts) or self._wants_folders)
                except (FileNotFoundError, NotADirectoryError):
                    continue
                except OSError as error:
                    problem = FileError.from_os(parent.path or ".", "list the folder", error)
                    if not parent.values:
                        raise problem from None
                    unlisted.append(parent._replace(problem=problem))
                    continue
                if part.text == "**":
                    # As in a shell, it follows no links, which could lead in a circle.
                    parents += [child for child in children if not os.path.islink(child.path)]
                    children = [parent]
                found += children
        return found + unlisted

    def takes(self, real_path: str) -> bool:
        """Whether a file at this resolved path would match."""
        if not real_path.startswith(self._real_folder):
            return False
        return _fits(self._parts, _SEPARATORS.split(real_path[len(self._real_folder) :]), {})

    def unmatched(self) -> TcalcError:
        hint = ""
        if not os.path.isdir(self.folder or "."):
            hint = f"there is no folder {self.folder}"
        elif self.key is not None and not self.spans_files and (keys := reading.keys_of(self.path)):
            hint = f"its keys are like {shorten(keys[0], 100)}"
        return TcalcError(f"no match for {self.text}", hint=hint)


class FileList(Pattern):
    """The files that a shell has expanded a glob to. They keep their order, and their names are taken literally."""

    def __init__(self, words: Sequence[str], *, with_stem: bool = False) -> None:
        super().__init__("")
        self.text, self.is_glob, self.spans_files = "the list of files", True, True
        self.names = [FILE, STEM] if with_stem else [FILE]
        self._words = words

    def matches(self, keys_of: Callable[[str], list[str]]) -> Iterator[Match]:
        places = [(word, None) if os.path.lexists(word) else split_key(word) for word in self._words]
        folders = {path[: path.rstrip("/").rfind("/") + 1] for path, _ in places}
        common = os.path.commonprefix(list(folders))  # noqa: RUF071
        start = common.rfind("/") + 1
        for word, (path, key) in zip(self._words, places, strict=True):
            stem = {STEM: _stem(path[start:])} if STEM in self.names else {}
            yield Match({FILE: word, **stem}, path, key)

    def takes(self, real_path: str) -> bool:
        return False


def _stem(path: str) -> str:
    """Only a known suffix is removed, so `lr-0.1` stays whole."""
    return without_suffix(path) if format_of(path) else path.rstrip("/")


def _fits(parts: Sequence[_Part], pieces: Sequence[str], known: Values) -> bool:
    if not (parts and pieces):
        return not (parts or pieces)
    values = parts[0].match(pieces[0], known)
    if parts[0].text == "**":
        return _fits(parts[1:], pieces, known) or (values is not None and _fits(parts, pieces[1:], known))
    return values is not None and _fits(parts[1:], pieces[1:], values)


def _children(parent: Match, part: _Part, *, want_folders: bool) -> list[Match]:
    if part.is_fixed_by(parent.values):
        path = os.path.join(parent.path, fill(part.text, parent.values))
        os.lstat(path)
        return [Match(parent.values, path)] if os.path.isdir(path) == want_folders else []
    folder = os.path.join(parent.path, "")
    with os.scandir(folder or ".") as entries:
        return [
            Match(values, folder + entry.name)
            for entry in entries
            if (values := part.match(entry.name, parent.values)) is not None and _is_folder(entry) == want_folders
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
        """An item's output. A value with `/` makes subfolders, but may not lead out of the pattern's folder."""
        if not self.names:
            return self.text
        if self.text == f"{{{FILE}}}" and os.path.lexists(values[FILE]):  # in place, even at an absolute path
            return values[FILE]
        rest = fill(self._rest, values)
        climbs = ".." in rest and _SEPARATORS.split(rest).count("..") > self._own_climbs
        if climbs or _SEPARATORS.match(rest) or os.path.splitdrive(rest)[0]:
            raise FileError(self.folder + rest, f"this would lead out of the output folder {self.folder or './'}")
        if not is_possible_name(self.folder + rest) or self.folder + rest == "-":
            raise FileError(self.folder + rest, "this cannot be the name of a file")
        return self.folder + rest + ("" if self._key is None else f":{fill(self._key, values)}")
