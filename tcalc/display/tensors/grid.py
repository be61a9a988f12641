"""A window onto two axes of a tensor, with a cursor. It reads only what it shows."""

from __future__ import annotations

import re

from tcalc.diagnose.scan import reading
from tcalc.display.tensors.digits import column
from tcalc.display.tensors.plain import source_texts
from tcalc.display.tensors.pretty import is_image
from tcalc.dtypes import Array
from tcalc.errors import ShapeError, printable, shorten
from tcalc.storage import Store

Line = list[tuple[str, str]]
"""Pieces of text, each after the name of its style."""

_GAP = 2
_LINES_AROUND = 3
_WIDEST_LABEL = 20


class Grid:
    """`down` and `across` are the axes on the screen; a vector has only the first. `selected` is one of the others."""

    def __init__(self, title: str, store: Store, precision: int | None = None) -> None:
        if not store.shape or 0 in store.shape:
            raise ShapeError(f"a grid needs an axis and some elements, and the shape is {store.shape}")
        self._title, self._store, self._precision = title, store, precision
        self.shape = store.shape
        self.cursor = [0] * len(self.shape)
        self._corner = [0] * len(self.shape)
        shown = range(len(self.shape))[:2] if is_image(self.shape) else range(len(self.shape))[-2:]
        self.down, self.across = shown[0], shown[1] if shown[1:] else None
        self.selected = next(iter(self.others), None)
        self.page = 1, 1
        """The rows and the columns that were shown last."""
        self._cell_width = 1

    @property
    def others(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in (self.down, self.across)]

    def move(self, axis: int | None, steps: int, *, scrolls: bool = False) -> None:
        if axis is not None:
            self.cursor[axis] = min(max(self.cursor[axis] + steps, 0), self.shape[axis] - 1)
            self._corner[axis] += steps if scrolls else 0

    def select_next(self, step: int) -> None:
        if self.selected is not None:
            self.selected = self.others[(self.others.index(self.selected) + step) % len(self.others)]

    def show_selected(self, *, down: bool) -> None:
        """The selected axis changes places with one on the screen."""
        if self.selected is not None and self.across is not None:
            if down:
                self.down, self.selected = self.selected, self.down
            else:
                self.across, self.selected = self.selected, self.across

    def transpose(self) -> None:
        if self.across is not None:
            self.down, self.across = self.across, self.down

    def go_to(self, text: str) -> None:
        """An index for each axis, or for those on the screen."""
        words = text.strip("[] ").replace(",", " ").split()
        axes = range(len(self.shape)) if len(words) == len(self.shape) else [self.down, self.across][: len(words)]
        if len(words) != len(axes) or None in axes or not all(re.fullmatch("-?[0-9]{1,19}", word) for word in words):
            raise ShapeError(f"an index here is like {', '.join(str(extent - 1) for extent in self.shape)}")
        places = {axis: int(word) for axis, word in zip(axes, words, strict=True) if axis is not None}
        for axis, index in places.items():
            if not -self.shape[axis] <= index < self.shape[axis]:
                raise ShapeError(f"index {index} is out of range for axis {axis} of length {self.shape[axis]}")
        for axis, index in places.items():
            self.cursor[axis] = index % self.shape[axis]

    def lines(self, width: int, height: int) -> list[Line]:
        """The title, the heads of the columns, the rows, and the element under the cursor."""
        rows = self._window(self.down, height - _LINES_AROUND)
        margin = len(str(self.shape[self.down] - 1))
        while True:
            columns = self._window(self.across, (width - margin) // (self._cell_width + _GAP))
            block = self._read(rows, columns)
            cells = [column(block[:, at], self._precision) for at in range(len(columns))]
            heads = list(map(self._head, columns))
            widest = max(*map(len, heads), *(len(each[0]) for each in cells))
            if widest <= self._cell_width:
                break
            self._cell_width = widest  # It never shrinks, so that the columns stand still.
        self.page = len(rows), len(columns)
        row, place = self.cursor[self.down] - rows.start, 0 if self.across is None else self.cursor[self.across]
        place -= columns.start
        lines = [self._heading(width), [("faint", " " * margin + "".join(map(self._padded, heads)))]]
        for number, index in enumerate(rows):
            line = [("name" if number == row else "faint", f"{index:>{margin}}")]
            for at, each in enumerate(cells):
                style = "cursor" if (number, at) == (row, place) else str(each[number].style)
                line += [("", " " * _GAP), (style, each[number].plain.center(self._cell_width))]
            lines.append(line)
        value = source_texts(block[row : row + 1, place])[0]
        return [*lines, [("name", f"{self.cursor} "), ("", f"= {value}")]]

    def _window(self, axis: int | None, room: int) -> range:
        """The indices on the screen, which scroll as little as keeps the cursor among them."""
        if axis is None:
            return range(1)
        count = min(max(room, 1), self.shape[axis])
        start = min(max(self._corner[axis], self.cursor[axis] - count + 1, 0), self.cursor[axis])
        self._corner[axis] = start = min(start, self.shape[axis] - count)
        return range(start, start + count)

    def _read(self, rows: range, columns: range) -> Array:
        taken = {self.down: rows, self.across: columns}
        box = tuple(taken.get(axis, range(index, index + 1)) for axis, index in enumerate(self.cursor))
        with reading(self._store):
            block = self._store.read(self._store.layout.sliced(box))
        if self.across is not None and self.across < self.down:
            return block.reshape(len(columns), len(rows)).T
        return block.reshape(len(rows), len(columns))

    def _head(self, index: int) -> str:
        labels = self._store.labels if len(self.shape) == 2 and self.across == 1 else ()
        label = shorten(printable(labels[index]), _WIDEST_LABEL) if len(labels) > 1 else ""
        return "" if self.across is None else label or str(index)

    def _padded(self, text: str) -> str:
        return text.center(self._cell_width).rjust(self._cell_width + _GAP)

    def _heading(self, width: int) -> Line:
        facts: Line = [("dtype", f"  {self._store.dtype} "), ("shape", str(self.shape))]
        if self.others or self.down > 0:
            facts.append(("", "  ["))
            for axis, index in enumerate(self.cursor):
                text = "rows" if axis == self.down else "columns" if axis == self.across else str(index)
                facts += [("", ", " if axis else ""), ("cursor" if axis == self.selected else "", text)]
            facts.append(("", "]"))
        room = max(width - sum(len(text) for _, text in facts), 8)
        return [("name", shorten(printable(self._title), room)), *facts]
