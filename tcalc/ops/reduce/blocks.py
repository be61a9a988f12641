"""One pass for reductions that look at their elements twice, first for a peak and then relative to it.

Each block of a row is summarised by a tuple while it is in the cache, and the few tuples are merged afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tcalc.graph.node import Node
from tcalc.ops.shape.views import concatenate, reshape, take_range

BLOCK = 1 << 13
_SHORTEST_BLOCK = 1 << 8
_LONGEST_ROW_IN_CACHE = 1 << 18


def is_within_rows(x: Node, axes: tuple[int, ...]) -> bool:
    """Whether a second look at what the axes span costs no second read of memory."""
    spanned = [axis for axis in axes if x.shape[axis] != 1]
    return x.size <= _LONGEST_ROW_IN_CACHE or (spanned == [x.ndim - 1] and x.shape[-1] <= _LONGEST_ROW_IN_CACHE)


def gains_by_blocks(x: Node, axes: tuple[int, ...]) -> bool:
    return not is_within_rows(x, axes) and x.ndim - 1 in axes and x.shape[-1] >= _SHORTEST_BLOCK


def summaries(summarise: Callable[[Node, tuple[int, ...]], Sequence[Node]], x: Node) -> list[Node]:
    """`summarise(blocks, axes)` for each `BLOCK` elements along the last axis. Its results lie along that axis too."""
    *outer, length = x.shape
    whole = length - length % BLOCK
    found = []
    for taken, size in ((range(whole), BLOCK), (range(whole, length), length - whole)):
        if taken:
            blocks = reshape(take_range(x, len(outer), taken), (*outer, len(taken) // size, size))
            found.append([reshape(part, blocks.shape[:-1]) for part in summarise(blocks, (x.ndim,))])
    return [concatenate(list(parts), len(outer)) for parts in zip(*found, strict=True)]
