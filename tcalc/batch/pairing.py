"""Joins the matches of patterns into items, and refuses clashing outputs before anything is written."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tcalc import io
from tcalc.errors import FileError, TcalcError, printable, shorten, suggest
from tcalc.io.binary import is_same_file
from tcalc.io.natural_sort import natural_key
from tcalc.io.paths import split_output
from tcalc.io.patterns import FILE, STEM, FileList, Match, OutputPattern, Pattern, fill
from tcalc.storage import Store


class Unpaired(TcalcError):
    """Some input has no match for the item."""


class Item(NamedTuple):
    values: Mapping[str, str]
    """Of the patterns' names."""
    sources: Mapping[str, io.Location]
    """By the name of the input."""
    outputs: Sequence[str] = ()
    problem: TcalcError | None = None
    """Why it cannot be run."""
    sinks: Mapping[int, Store] = {}
    """Its parts of the containers that it shares with other items, by the number of the output."""
    draft_folders: Mapping[str, str] = {}
    """By their paths, the outputs that it only drafts, and where."""
    members: Sequence[Item] = ()
    """For a group, the items that it stacks. Its `sources` are then all of theirs, under other names."""

    @property
    def label(self) -> str:
        names = [name for name in self.values if name != STEM or FILE not in self.values]
        return printable(" ".join(f"{name}={shorten(self.values[name], 200)}" for name in names))

    @property
    def files(self) -> list[str]:
        """The paths of its outputs, without their keys."""
        return [split_output(output)[0] for output in self.outputs]

    def reads(self, path: str) -> bool:
        return any(is_same_file(source, split_output(path)[0]) for source, _ in self.sources.values())


def spelled(path: str, key: str | None) -> str:
    return path if key is None else f"{path}:{key}"


def names_of(patterns: Iterable[Pattern]) -> list[str]:
    return list(dict.fromkeys(name for pattern in patterns for name in pattern.names))


def pair(patterns: Mapping[str, Pattern], keys_of: Callable[[str], list[str]]) -> list[Item]:
    """The items in natural order, or in that of a list of files.

    A pattern with only some of the names serves all the items that agree on those.
    """
    names = names_of(patterns.values())
    if len(globs := [name for name, pattern in patterns.items() if pattern.is_glob]) > 1:
        hint = "put one name in the place of each *, as in x=raw/{id}.npy m=mask/{id}.npy"
        raise TcalcError(f"{' and '.join(globs)} are globs, which do not say what goes with what", hint=hint)
    if not any(len(pattern.names) == len(names) for pattern in patterns.values()):
        example = "x='raw/*.npy' m='mask/{stem}.npy'" if globs else "x=raw/{id}.npy m=mask/{id}.npy"
        hint = f"inputs are paired by equal names, as in {example}"
        raise TcalcError(f"no pattern has all of {_braced(names)}, so the inputs cannot be paired", hint=hint)
    items: list[Item] = []
    tables: dict[str, dict[tuple[str, ...], Match]] = {}
    for input_name, pattern in patterns.items():
        matches = list(pattern.matches(keys_of))
        if not matches:
            raise pattern.unmatched()
        items += [Item(match.values, {}, (), match.problem) for match in matches if match.problem]
        table = tables[input_name] = {}
        for match in matches:
            is_repeated = not match.problem and table.setdefault(_agreed(pattern, match.values), match) is not match
            if is_repeated and isinstance(pattern, FileList):
                raise TcalcError(f"{match.values[FILE]} is given twice")
    unlisted = {tuple(item.values.items()) for item in items}
    unlisted_names = {tuple(item.values) for item in items}
    unused = {input_name: dict(table) for input_name, table in tables.items()}
    whole = [tables[name].values() for name, pattern in patterns.items() if len(pattern.names) == len(names)]
    rows = {tuple([match.values[name] for name in names]): match.values for table in whole for match in table}
    for row, found in rows.items():
        values, sources, problem = found if list(found) == names else dict(zip(names, row, strict=True)), {}, None
        for input_name, pattern in patterns.items():
            if partner := tables[input_name].get(agreed := _agreed(pattern, values)):
                sources[input_name] = partner.path, partner.key
                unused[input_name].pop(agreed, None)
            else:
                problem = problem or Unpaired(f"unpaired: there is no {fill(pattern.text, values)}")
        # A container that cannot be read is reported once, and not for each key that its partner has.
        if not (problem and any(tuple((name, values[name]) for name in some) in unlisted for some in unlisted_names)):
            items.append(Item(values, sources, (), problem))
    # A glob picks the files to work on, so partners may be left over.
    for input_name, table in () if globs else unused.items():
        for match in table.values():
            problem = Unpaired(f"unpaired: nothing goes with {fill(patterns[input_name].text, match.values)}")
            items.append(Item(match.values, {input_name: (match.path, match.key)}, (), problem))
    if any(isinstance(pattern, FileList) for pattern in patterns.values()):
        return items
    return sorted(items, key=lambda item: [natural_key(item.values.get(name, "")) for name in names])


def grouped(items: Sequence[Item], names: Sequence[str]) -> list[Item]:
    """A group for each value of the names. An item that lacks one of them could belong to any."""
    groups: dict[tuple[str, ...], list[Item]] = {}
    for item in items:
        if item.problem and not item.values.keys() >= set(names):
            raise TcalcError(f"{item.label}: {item.problem.message}", hint=item.problem.hint)
        groups.setdefault(tuple(item.values[name] for name in names), []).append(item)
    return [group_of(dict(zip(names, values, strict=True)), members) for values, members in groups.items()]


def group_of(values: Mapping[str, str], members: Sequence[Item]) -> Item:
    sources = {f"{name}[{at}]": source for at, item in enumerate(members) for name, source in item.sources.items()}
    problem = next((type(item.problem)(item.problem.message) for item in members if item.problem), None)
    return Item(values, sources, (), problem, members=members)


def _agreed(pattern: Pattern, values: Mapping[str, str]) -> tuple[str, ...]:
    return tuple([values[name] for name in pattern.names])


def _braced(names: Iterable[str]) -> str:
    return ", ".join(f"{{{name}}}" for name in names)


def with_outputs(items: Sequence[Item], outputs: Sequence[OutputPattern], names: Collection[str]) -> list[Item]:
    for output in outputs:
        if "*" in output.text and FILE in names:
            hint = f"write -o '{output.text.replace('*', '{stem}', 1)}'"
            raise TcalcError(f"-o {output.text} has a *, which only an input can have", hint=hint)
        for name in output.names:
            if name not in names:
                hint = suggest(name, names) or (f"the inputs have {_braced(names)}" if names else "")
                raise TcalcError(f"-o {output.text} has {{{name}}}, and no input does", hint=hint)
    placed = []
    for item in items:
        try:
            paths = () if item.problem else [output.fill(item.values) for output in outputs]
            placed.append(item._replace(outputs=paths))
        except FileError as problem:
            placed.append(item._replace(problem=problem))
    return placed


class _Resolver:
    """Resolves each folder once. A file may be a link too, which is written through."""

    def __init__(self) -> None:
        self._folder = cache(lambda folder: os.path.join(os.path.realpath(folder), ""))
        self._links = cache(_links_in)

    def place(self, path: str) -> str:
        folder, name = os.path.split(path)
        return self._folder(folder) + name

    def target(self, path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.normcase(os.path.realpath(path) if name in self._links(folder) else self._folder(folder) + name)


def _links_in(folder: str) -> set[str]:
    try:
        with os.scandir(folder or ".") as entries:
            return {entry.name for entry in entries if entry.is_symlink()}
    except OSError:
        return set()


def refuse_clashes(
    items: Sequence[Item], patterns: Collection[Pattern], outputs: Sequence[OutputPattern], shared: Iterable[str]
) -> None:
    """An item may replace its own input, but nothing that another item reads or writes.

    A container that items share is replaced only after the last, so it may be any input.
    """
    resolver = _Resolver()
    writers: dict[str, Item] = {}
    for item in items:
        for output, (path, _) in zip(outputs, map(split_output, item.outputs), strict=False):
            if not output.is_shared and (other := writers.setdefault(resolver.target(path), item)) is not item:
                name = next(name for name, value in item.values.items() if value != other.values[name])
                name = STEM if name == FILE and STEM not in output.names else name
                hint = f"put {{{name}}} in the path" + ("" if item.members else ", or add --stack for one result")
                message = f"two items, {other.label} and {item.label}, would both be written to {path}"
                raise TcalcError(message, hint=hint)
            place = resolver.place(path)
            taker = next((pattern for pattern in patterns if pattern.takes(place)), None)
            if taker and (item.members or all(resolver.place(source) != place for source, _ in item.sources.values())):
                raise _taken_as_input(path, taker)
    if not writers:
        return
    for item in items:
        for path, _ in item.sources.values():
            if (writer := writers.get(resolver.target(path), item)) is not item:
                raise _overwritten(writer, path, item.label)
    for path in shared:
        if len(items) > 1 and resolver.target(path) in writers:
            raise _overwritten(writers[resolver.target(path)], path, "every item")


def refuse_inputs(
    output: str, items: Sequence[Item], patterns: Collection[Pattern], shared: Iterable[str] = ()
) -> None:
    """What is made from all the items may not replace one of them."""
    for pattern in patterns:
        if pattern.spans_files and pattern.takes(os.path.realpath(output)):
            raise _taken_as_input(output, pattern)
    if os.path.exists(output):
        sources = {path for item in items for path, _ in item.sources.values()}
        if any(is_same_file(path, output) for path in (*sources, *shared)):
            raise TcalcError(f"{output} is an input, and the result would replace it", hint="write to another file")


def _taken_as_input(path: str, pattern: Pattern) -> TcalcError:
    return TcalcError(
        f"the output {path} matches {pattern.text}, so a second run would take it for an input",
        hint="write to another folder",
    )


def _overwritten(writer: Item, path: str, reader: str) -> TcalcError:
    return TcalcError(f"{writer.label} would replace {path}, which {reader} reads", hint="write to another folder")
