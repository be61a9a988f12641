"""A checkpoint as a tree of its keys, in which layers that are alike are shown once."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tcalc.display.page import Page, Words
from tcalc.display.table import branched, write_table
from tcalc.dtypes import Shape, dtype_of
from tcalc.errors import TcalcError, byte_size, plural
from tcalc.io import Container
from tcalc.io.natural_sort import natural_key
from tcalc.ops.sparse.tensor import elements_of
from tcalc.session import Result
from tcalc.storage import SparseArray, Store

_DEEPEST = 12
_SEPARATOR = re.compile(r"(?<=[^./][./])(?=.)", re.DOTALL)
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)", re.DOTALL)


class Leaf(NamedTuple):
    dtype: str
    shape: Shape | None
    """None for a tensor that cannot be read."""
    nbytes: int = 0
    is_packed: bool = False


class _Child(NamedTuple):
    """The name of a branch ends in its separator. With a `repeats` above 1 it stands for several that are alike."""

    name: str
    repeats: int
    node: _Branch | Leaf

    @property
    def children(self) -> _Branch:
        return () if isinstance(self.node, Leaf) else self.node


_Branch = tuple[_Child, ...]
"""Branches are equal if they differ in nothing but their values."""


def leaf_of(tensor: Store | SparseArray | Result) -> Leaf:
    if isinstance(tensor, SparseArray):
        return Leaf(f"sparse {dtype_of(tensor.values)}", tensor.shape, tensor.values.nbytes)
    if isinstance(tensor, Store):
        return Leaf(tensor.stored_as or str(tensor.dtype), tensor.shape, tensor.nbytes, bool(tensor.stored_as))
    return Leaf(str(tensor.dtype), tensor.shape, elements_of(tensor).nbytes)


def write_container(page: Page, name: str, container: Container) -> None:
    leaves = {}
    for key in container.keys():  # noqa: SIM118
        try:
            leaves[key] = leaf_of(container.get(key))
        except TcalcError:
            leaves[key] = Leaf("unreadable", None)
    changed = f", {len(container.changes):,} assigned" if container.changes else ""
    is_table = container.noun == "column"
    write_tree(page, f"{name}  {container.path}".lstrip(), leaves, changed, is_table=is_table)
    if container.skipped:
        page.line(("  " + container.note_on_skipped().removeprefix(f"{container.path}: "), "faint"))


def write_tree(page: Page, title: str, leaves: Mapping[str, Leaf], remark: str = "", *, is_table: bool = False) -> None:
    """The columns of a table stay in their order, each by itself."""
    keys = {tuple(_SEPARATOR.split(key, _DEEPEST)): leaves[key] for key in sorted(leaves, key=natural_key)}
    root = tuple(_Child(key, 1, leaf) for key, leaf in leaves.items()) if is_table else _grown(keys)
    values, nbytes = _values_in(root), sum(leaf.nbytes for leaf in leaves.values())
    totals = f"{len(leaves):,} {plural('column' if is_table else 'tensor', len(leaves))}{remark}"
    size = byte_size(nbytes) + (" once unpacked" if any(leaf.is_packed for leaf in leaves.values()) else "")
    page.line((title, "name"), "  " if title else "", (f"{totals}, {values:,} values, {size}", "faint"))
    if leaves:
        rows = [_row(*each) for top in root for each in branched(page, top, lambda child: child.children)]
        write_table(page, ("  key", "dtype", "shape", "values"), rows, right=("values",), droppable=(3,))


def _grown(keys: Mapping[tuple[str, ...], Leaf]) -> _Branch:
    groups: dict[tuple[str, bool], dict[tuple[str, ...], Leaf]] = {}
    for (first, *rest), leaf in keys.items():
        groups.setdefault((first, bool(rest)), {})[tuple(rest)] = leaf
    nodes = [(name, _grown(group) if has_more else group[()]) for (name, has_more), group in groups.items()]
    return tuple(joined for child in _folded(nodes) for joined in _joined(child))


def _folded(nodes: list[tuple[str, _Branch | Leaf]]) -> Iterator[_Child]:
    """Equal nodes whose names differ in a number are one child."""
    alike: dict[tuple[str, str, _Branch | Leaf, bool], list[str]] = {}
    for name, node in nodes:
        before, number, after = parts.groups() if (parts := _NUMBERED.fullmatch(name)) else (name, "", "")
        alike.setdefault((before, after, node, bool(number)), []).append(number)
    for (before, after, node, _), numbers in alike.items():
        yield _Child(before + (f"{{{_ranges(numbers)}}}" if numbers[1:] else numbers[0]) + after, len(numbers), node)


def _joined(child: _Child) -> list[_Child]:
    """A branch with little under it puts its name before those below, which saves a line."""
    below = child.children
    if len(below) == 1 or (len(below) == 2 and all(isinstance(each.node, Leaf) for each in below)):
        return [_Child(child.name + name, child.repeats * repeats, node) for name, repeats, node in below]
    return [child]


def _ranges(numbers: list[str]) -> str:
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda at: int(at[1]) - at[0])]
    texts = [",".join(run) if len(run) < 3 else f"{run[0]}..{run[-1]}" for run in runs]
    return ",".join(texts if len(texts) <= 4 else [*texts[:2], "...", texts[-1]])


def _values_in(node: _Branch | Leaf) -> int:
    if isinstance(node, Leaf):
        return 0 if node.shape is None else math.prod(node.shape)
    return sum(child.repeats * _values_in(child.node) for child in node)


def _row(branches: str, child: _Child) -> list[Words]:
    name, node = f"  {branches}{child.name}", child.node
    values = (f"{child.repeats:,} x " if child.repeats > 1 else "") + f"{_values_in(node):,}"
    if not isinstance(node, Leaf):
        return [(name[:-1], "name"), "", "", values]
    if node.shape is None:
        return [name, (node.dtype, "bad"), "", ""]
    return [name, (node.dtype, "dtype"), (str(node.shape), "shape"), values]
