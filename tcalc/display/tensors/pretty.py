"""The pretty format: dtype and shape, then the values. A large tensor shows its corners and its statistics."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from tcalc.diagnose.scan import reading
from tcalc.diagnose.summary import Summary, summarize
from tcalc.display.tensors.digits import ALL_DIGITS, column, rounded_texts, style_of
from tcalc.display.tensors.plain import complex_texts
from tcalc.display.tensors.sparkline import sparkline
from tcalc.dtypes import FLOAT64, Array, Shape, dtype_of, numeric
from tcalc.errors import byte_size, printable, shorten
from tcalc.ops.leaves import rounded
from tcalc.storage import ArrayStore, SparseArray, Store, Tensor

_WHOLE_VECTOR, _WHOLE_SIZE, _WHOLE_ROWS = 64, 256, 32
_EDGE_ROWS, _EDGE_COLUMNS, _EDGE_ENTRIES = 3, 8, 5
_MOST_SLICES, _MOST_CHANNELS = 3, 4
_MOST_TO_SUMMARIZE = 1 << 34
_BINS = 24
_INDENT, _GAP = "  ", "  "


class _Excerpt(NamedTuple):
    """Some rows and columns of the last two axes, at the index `at` of the axes before them.

    Of an image they are those of the first two, and `at` is the channel.
    """

    at: tuple[int, ...]
    rows: list[int]
    columns: list[int]
    values: Array


class Pretty:
    """A tensor for rich to print. What is shown is read here and now, so printing cannot fail halfway.

    `name` may be empty, and `remark` follows the shape.
    """

    def __init__(
        self, name: str, tensor: Tensor | Store, precision: int | None = None, *, remark: str = "", threads: int = 1
    ) -> None:
        digits = tensor if isinstance(tensor, np.ndarray) and tensor.dtype.hasobject else None
        tensor = tensor if digits is None else rounded(digits, FLOAT64)
        source = ArrayStore(tensor) if isinstance(tensor, np.ndarray) else tensor
        self._name, self._precision, self._remark = name, precision, remark
        self._shape = source.shape
        self._dtype = dtype_of(source.values) if isinstance(source, SparseArray) else source.dtype
        self._size = math.prod(self._shape)
        self._sparse = source if isinstance(source, SparseArray) else None
        self._headers = source.labels if isinstance(source, Store) and len(self._shape) == 2 else ()
        self._excerpts: list[_Excerpt] = []
        if isinstance(source, SparseArray):
            self._whole = len(source.values) <= 4 * _EDGE_ENTRIES
        else:
            self._whole = is_shown_whole(self._shape)
            self._excerpts = _read_excerpts(source, digits, whole=self._whole) if self._size else []
        summarizes = not self._whole and (self._sparse is not None or self._size <= _MOST_TO_SUMMARIZE)
        self.summary = summarize(source, threads, _BINS) if summarizes else None

    @property
    def has_nan(self) -> bool:
        if self.summary:
            return self.summary.nan > 0
        shown = [excerpt.values for excerpt in self._excerpts] if self._sparse is None else [self._sparse.values]
        return any(np.isnan(numeric(values)).any() for values in shown if not values.dtype.hasobject)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        return self.lines(options.max_width)

    def lines(self, width: int) -> list[Text]:
        body = [Text(_INDENT) + line for line in self._body(width - len(_INDENT))]
        for line in body:
            line.rstrip()
        return packed(self._title(), width, hang=_INDENT) + body

    def _title(self) -> Iterator[Text]:
        if self._name:
            yield Text(printable(self._name), "name")
        yield Text.assemble((str(self._dtype), "dtype"), " ", (str(self._shape), "shape"))
        if not self._shape and self._excerpts:
            number = self._scalar(self._excerpts[0].values)
            yield Text(number, "bad" if style_of(number) == "bad" else "heading")
        if self._sparse is not None:
            stored = len(self._sparse.values)
            yield Text(f"sparse, {stored:,} of {self._size:,} stored", "faint")
        elif not self._size:
            yield Text("empty", "faint")
        elif not self._whole:
            yield Text(f"{self._size:,} values, {byte_size(self._size * self._dtype.itemsize)}", "faint")
        if self._headers:
            yield Text(printable(shorten(f"columns {', '.join(self._headers)}", 70)), "faint")
        if self._remark:
            yield Text(self._remark, "faint")

    def _scalar(self, value: Array) -> str:
        """A number alone has room for all of its digits."""
        if value.dtype.kind == "c":
            return complex_texts(value, self._precision)[0].replace("nan", "NaN")
        return rounded_texts(value, self._precision or ALL_DIGITS)[0]

    def _body(self, width: int) -> Iterator[Text]:
        if self._sparse is not None:
            yield from _entries(self._sparse, self._precision, whole=self._whole)
        elif len(self._shape) == 1 and self._excerpts:
            yield from self._vector(self._excerpts[0], width)
        elif self._shape and self._excerpts:
            yield from self._slices(width)
        if self.summary:
            yield from summary_lines(self.summary, width, self._precision)
        elif not self._whole:
            yield Text("too large for statistics unasked: try mean, min or max", "faint")

    def _vector(self, excerpt: _Excerpt, width: int) -> Iterator[Text]:
        cells = column(excerpt.values, self._precision)
        tight = [Text(cell.plain.strip(), cell.style) for cell in cells]
        if not self._whole:
            kept = _fitting_edges([len(cell) for cell in tight], width - 4)
            yield _bracketed([_joined([*tight[:kept], Text("…", "faint"), *tight[-kept:]])])[0]
        elif len(line := _bracketed([_joined(tight)])[0]) <= width:
            yield line
        else:
            margin = len(str(len(cells) - 1))
            across = max(1, (width - margin - 3) // (len(cells[0]) + len(_GAP)))
            across = across // 5 * 5 if across > 10 else across
            for start in range(0, len(cells), across):
                opening, closing = " " if start else "[", " ]" if start + across >= len(cells) else ""
                row = _joined(cells[start : start + across])
                yield Text.assemble((f"{start:>{margin}} {opening} ", "faint"), row, (closing, "faint"))

    def _slices(self, width: int) -> Iterator[Text]:
        # The slices share their columns' widths, so that they can be compared by eye.
        stacked = np.concatenate([excerpt.values for excerpt in self._excerpts])
        columns = [column(stacked[:, at], self._precision) for at in range(stacked.shape[1])]
        stack, _, length = _as_slices(self._shape)
        left_out = math.prod(stack) - len(self._excerpts)
        for number, excerpt in enumerate(self._excerpts):
            if number and left_out:
                yield Text(f"… {left_out:,} more slices", "faint")
            if excerpt.at:
                index = (":", ":", *excerpt.at) if is_image(self._shape) else (*excerpt.at, ":", ":")
                yield Text(f"[{', '.join(map(str, index))}]", "faint")
            own = [cells[number * len(excerpt.rows) :][: len(excerpt.rows)] for cells in columns]
            yield from _whole_matrix(own, width) if self._whole else _corners(excerpt, own, length, width)


def is_shown_whole(shape: Shape) -> bool:
    if 0 in shape or len(shape) < 2:
        return math.prod(shape) <= _WHOLE_VECTOR
    return math.prod(shape) <= _WHOLE_SIZE and math.prod(shape[:-1]) <= _WHOLE_ROWS


def is_image(shape: Shape) -> bool:
    """Height by width by colours. Its slices would be a row of pixels each."""
    return len(shape) == 3 and shape[2] <= _MOST_CHANNELS < min(shape[:2]) and not is_shown_whole(shape)


def _as_slices(shape: Shape) -> tuple[Shape, int, int]:
    """The shape of the stack, and the height and the length of each slice."""
    height, length = shape[:2] if is_image(shape) else (1, 1, *shape)[-2:]
    return shape[2:] if is_image(shape) else shape[:-2], height, length


def _edges(extent: int, edge: int) -> list[range]:
    return [range(extent)] if extent <= 2 * edge + 1 else [range(edge), range(extent - edge, extent)]


def _read_excerpts(store: Store, digits: Array | None, *, whole: bool) -> list[_Excerpt]:
    """`digits` has the exact integers, where the store has only the nearest floats."""
    shape = store.shape
    stack, height, length = _as_slices(shape)
    every = whole or is_image(shape) or math.prod(stack) <= _MOST_SLICES
    places = list(np.ndindex(stack)) if every else [(0,) * len(stack), tuple(extent - 1 for extent in stack)]
    rows = _edges(height, height if whole else _EDGE_ROWS - bool(stack))
    columns = _edges(length, length if whole else _EDGE_COLUMNS)

    def block(at: tuple[int, ...], down: range, across: range) -> Array:
        fixed = [range(index, index + 1) for index in at]
        box = (down, across, *fixed) if is_image(shape) else (*fixed, down, across)
        box = box[len(box) - len(shape) :]
        values = store.read(store.layout.sliced(box)) if digits is None else np.asarray(digits[np.ix_(*box)], object)
        return values.reshape(len(down), len(across))

    with reading(store):
        blocks = [np.vstack([np.hstack([block(at, r, c) for c in columns]) for r in rows]) for at in places]
    shown = list(itertools.chain(*rows)), list(itertools.chain(*columns))
    return [_Excerpt(at, *shown, values) for at, values in zip(places, blocks, strict=True)]


def _joined(cells: Sequence[Text]) -> Text:
    return Text(_GAP).join(cells)


def _bracketed(rows: Sequence[Text]) -> list[Text]:
    sides = ["[]"] if len(rows) == 1 else ["⎡⎤", *["⎢⎥"] * (len(rows) - 2), "⎣⎦"]
    pairs = zip(sides, rows, strict=True)
    return [Text.assemble((side[0], "faint"), " ", row, " ", (side[1], "faint")) for side, row in pairs]


def _row_width(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _fitting_edges(widths: list[int], room: int) -> int:
    """How many columns fit at each end, with an ellipsis between them."""
    counts = range(len(widths) // 2, 1, -1)
    return next((count for count in counts if _row_width([*widths[:count], 1, *widths[-count:]]) <= room), 1)


def _whole_matrix(columns: list[list[Text]], width: int) -> Iterator[Text]:
    """Columns that do not fit go on in a further block."""
    blocks: list[list[int]] = [[]]
    for at in range(len(columns)):
        if blocks[-1] and _row_width([len(columns[each][0]) for each in (*blocks[-1], at)]) > width - 4:
            blocks.append([])
        blocks[-1].append(at)
    for block in blocks:
        if len(blocks) > 1:
            yield Text(f"columns {block[0]}:{block[-1] + 1}", "faint")
        yield from _bracketed([_joined(row) for row in zip(*(columns[at] for at in block), strict=True)])


def _corners(excerpt: _Excerpt, columns: list[list[Text]], length: int, width: int) -> Iterator[Text]:
    margin = len(str(excerpt.rows[-1]))
    room = width - margin - 5
    labels = list(map(str, excerpt.columns))
    widths = [max(len(label), len(cells[0])) for label, cells in zip(labels, columns, strict=True)]
    table = [[Text(label, "faint"), *cells] for label, cells in zip(labels, columns, strict=True)]
    for cells, cell_width in zip(table, widths, strict=True):
        for cell in cells:
            cell.align("center" if cell is cells[0] else "right", cell_width)
    if len(columns) < length or (_row_width(widths) > room and length > 2):
        kept = _fitting_edges(widths, room)
        table = [*table[:kept], [Text(" "), *[Text("…", "faint")] * len(excerpt.rows)], *table[-kept:]]
    head, *rows = (_joined(row) for row in zip(*table, strict=True))
    names = list(map(str, excerpt.rows))
    if len(rows) <= excerpt.rows[-1]:
        dots = [Text(" " if cells[1].plain == "…" else "⋮".center(len(cells[1])), "faint") for cells in table]
        rows.insert(len(rows) // 2, _joined(dots))
        names.insert(len(names) // 2, "")
    yield Text(" " * (margin + 3)) + head
    for name, row in zip(names, _bracketed(rows), strict=True):
        yield Text.assemble((f"{name:>{margin}} ", "faint"), row)


def _entries(sparse: SparseArray, precision: int | None, *, whole: bool) -> Iterator[Text]:
    count = len(sparse.values)
    shown = list(itertools.chain(*_edges(count, count if whole else _EDGE_ENTRIES)))
    if not shown:
        return
    axes = [[cell.plain for cell in column(indices)] for indices in sparse.indices[shown].T]
    for number, cell in enumerate(column(sparse.values[shown], precision)):
        if not whole and number == _EDGE_ENTRIES:
            yield Text(" ⋮", "faint")
        yield Text.assemble((f"[{', '.join(axis[number] for axis in axes)}]", "faint"), _GAP, cell)


def packed(pieces: Iterable[Text], width: int, hang: str = "") -> list[Text]:
    """The pieces side by side, on as many lines as they need. None is broken."""
    lines: list[Text] = []
    for piece in pieces:
        if lines and lines[-1].cell_len + len(_GAP) + piece.cell_len <= width:
            lines[-1] += Text(_GAP) + piece
        else:
            lines.append(Text(hang if lines else "") + piece)
    return lines


def statistic(value: float, precision: int | None = None) -> str:
    return str(value) if isinstance(value, int) else rounded_texts(np.array(value), precision or 4)[0].removesuffix(".")


def summary_lines(summary: Summary, width: int, precision: int | None = None) -> list[Text]:
    def labelled(label: str, value: float) -> Text:
        return Text.assemble((f"{label} ", "faint"), statistic(value, precision))

    low, high, mean, std = summary.min, summary.max, summary.mean, summary.std
    pieces = []
    if summary.dtype.kind == "b" and mean is not None:
        size = math.prod(summary.shape)
        true = round(mean * size)
        pieces = [Text(f"{true:,} True"), Text(f"{size - true:,} False"), Text(f"{100 * mean:.3g}% True", "faint")]
    elif low is not None and high is not None and mean is not None and std is not None:
        chart = Text.assemble(labelled("min", low), " ", (sparkline(summary.histogram), "chart"), " ")
        pieces = [chart + labelled("max", high), labelled("mean", mean), labelled("std", std)]
        pieces += [Text("of the magnitudes", "faint")] if summary.dtype.kind == "c" else []
    clean = [Text("no NaN or inf", "faint")] if summary.dtype.is_inexact else []
    alarms = [
        Text.assemble((f" {count:,} {what} ", "alarm"), (f" {'first ' * (count > 1)}at {list(first)}", "bad"))
        for what, count, first in summary.not_finite
    ]
    return packed(pieces, width) + packed(alarms, width) if alarms else packed(pieces + clean, width)
