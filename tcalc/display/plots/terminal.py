"""Line plots and heat maps in characters. The data is scanned a tile at a time, so its size does not matter."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from rich.text import Text

from tcalc.diagnose.scan import scan
from tcalc.diagnose.summary import summarize
from tcalc.display.console import type_text
from tcalc.display.tensors.pretty import alarms, packed, statistic
from tcalc.dtypes import Array
from tcalc.errors import LimitError, ShapeError, printable, shorten
from tcalc.storage import Box, Store

_ROWS, _MAP_ROWS, _WIDEST = 12, 20, 100
_LARGEST = 1 << 34
_BRAILLE_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_SHADES = "·░▒▓█"
# From dark to light, so that the order survives any kind of colour vision.
_COLORS = np.array([(60, 10, 90), (55, 85, 140), (35, 145, 140), (95, 200, 100), (250, 230, 40)])
_NOT_FINITE = "rgb(255,40,40)"


def plot_lines(title: str, store: Store, width: int, colored: bool, threads: int = 1) -> list[Text]:
    axes = [axis for axis, extent in enumerate(store.shape) if extent != 1]
    if len(axes) not in (1, 2) or not store.layout.size:
        hint = "take a slice, as in x[0]" if len(axes) > 2 else "for a function, try x = linspace(-3, 3); sin(x)"
        raise ShapeError(f"a plot needs a vector or a matrix with elements, and the shape is {store.shape}", hint=hint)
    if store.layout.size > _LARGEST:
        raise LimitError(f"a plot can take {_LARGEST:,} values at most", hint="take a slice, as in x[::1000]")
    summary = summarize(store, threads, bins=0)
    heading = [Text(printable(shorten(title, width)), "name"), type_text(store.dtype, store.shape)]
    heading += [Text("magnitudes", "faint")] * (store.dtype.kind == "c")
    room = min(width, _WIDEST) - 2
    if summary.min is None:
        body: Iterator[Text] = iter([Text("no value is finite", "faint")])
    elif len(axes) == 1:
        body = _line_plot(store, axes[0], room, threads)
    else:
        body = _heat_map(store, axes, room, colored, threads)
    lines = [*body, *packed(alarms(summary), room)]
    return packed(heading, width) + [Text("  ") + line for line in lines]


def _reals(array: Array) -> Array:
    """With NaN for all that is not finite."""
    values = (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _bins(taken: range, extent: int, count: int) -> tuple[Array, Array]:
    """Which of `count` even bins the indices fall in, and where each of those starts among them."""
    return np.unique(np.arange(taken.start, taken.stop) * count // extent, return_index=True)


def _shares(values: Array, low: float, high: float) -> Array:
    """From 0 at `low` to 1 at `high`, whose distance may be too large for a float."""
    unit = max(abs(low), abs(high))
    return (values / unit - low / unit) / (high / unit - low / unit) if low < high else values * 0 + 0.5


def _range_labels(*values: float) -> list[str]:
    """With the digits that it takes to tell them apart."""
    choices = ([statistic(value, digits) for value in values] for digits in range(4, 18))
    return next(labels for labels in choices if len(set(map(float, labels))) == len(set(values)))


def _line_plot(store: Store, axis: int, width: int, threads: int) -> Iterator[Text]:
    length = store.shape[axis]
    count = min(length, 16 * _WIDEST)

    def look(box: Box, array: Array) -> tuple[Array, ...]:
        values, (bins, starts) = _reals(array).reshape(-1), _bins(box[axis], length, count)
        return bins, *(fold.reduceat(values, starts) for fold in (np.fmin, np.fmax, np.maximum))

    # The least and the greatest of each bin, so that no spike is lost.
    lows, highs, broken = np.full(count, np.nan), np.full(count, np.nan), np.zeros(count, bool)
    for bins, least, greatest, or_nan in scan([store], look, threads):
        lows[bins], highs[bins] = np.fmin(lows[bins], least), np.fmax(highs[bins], greatest)
        broken[bins] |= np.isnan(or_nan)
    low, high = float(np.nanmin(lows)), float(np.nanmax(highs))
    marked = (0, _ROWS // 2, _ROWS) if low < high else (_ROWS // 2,)
    values = (high, high / 2 + low / 2, low) if low < high else (low,)
    labels = dict(zip(marked, _range_labels(*values), strict=True))
    margin = max(map(len, labels.values()))
    columns = max(width - margin - 2, 10)
    places = np.linspace(0, 2 * columns - 1, count)
    dots = _dots(places, _shares(lows, low, high), _shares(highs, low, high), 4 * (_ROWS + 1))
    cells = (dots.reshape(_ROWS + 1, 4, columns, 2) * _BRAILLE_BITS[:, None, :]).sum(axis=(1, 3))
    for row, codes in enumerate(cells.tolist()):
        side = f"{labels.get(row, ''):>{margin}} {'┤' if row in labels else '│'}"
        yield Text.assemble((side, "faint"), ("".join(chr(0x2800 + c) if c else " " for c in codes).rstrip(), "chart"))
    gaps = set((np.rint(places[broken]) // 2).tolist())
    rule = [("!", "bad") if at in gaps else ("─", "faint") for at in range(columns)]
    yield Text.assemble((" " * margin + " └", "faint"), *rule)
    yield Text(" " * (margin + 2) + _ruler(length, columns, centered=False), "faint")


def _dots(places: Array, lows: Array, highs: Array, height: int) -> Array:
    """A canvas with a stroke from low to high at each place, and lines between neighbours."""
    canvas = np.zeros((height, round(places[-1]) + 1), bool)
    tops, bottoms = ((1 - shares) * (height - 1) for shares in (highs, lows))
    for at in np.flatnonzero(~np.isnan(lows)):
        canvas[round(tops[at]) : round(bottoms[at]) + 1, round(places[at])] = True
        if at and not np.isnan(lows[at - 1]):
            start = np.clip(tops[at], tops[at - 1], bottoms[at - 1])
            end = np.clip(start, tops[at], bottoms[at])
            steps = int(max(places[at] - places[at - 1], abs(end - start))) + 2
            line = np.rint(np.linspace((start, places[at - 1]), (end, places[at]), steps)).astype(int)
            canvas[line[:, 0], line[:, 1]] = True
    return canvas


def _ruler(length: int, columns: int, *, centered: bool) -> str:
    """Round indices and the last, each under its place: in the middle of its cell if `centered`."""
    steps = (factor * 10**power for power in range(20) for factor in (1, 2, 5))
    step = next(step for step in steps if step * columns >= length * (len(str(length)) + 2) and step * 8 >= length)
    line = ""
    for index in (length - 1, *range(0, length - 1, step)[::-1]):
        place = (index + 0.5) / length * columns - 0.5 if centered else index / (length - 1) * (columns - 1)
        label = str(index)
        start = max(0, min(round(place) - len(label) // 2, columns - len(label)))
        free = len(line) - len(line.lstrip()) if line else columns + 1
        if start + len(label) < free:
            line = (" " * start + label).ljust(free) + line.lstrip()
    return line.rstrip()


def _block_means(store: Store, axes: list[int], counts: tuple[int, int], threads: int) -> Array:
    """NaN for a block that holds a value which is not finite."""
    lengths = [store.shape[axis] for axis in axes]
    sizes = np.outer(*(np.diff(-(-np.arange(n + 1) * length // n)) for length, n in zip(lengths, counts, strict=True)))

    def look(box: Box, array: Array) -> tuple[tuple[Array, ...], Array]:
        (rows, downs), (columns, acrosses) = map(_bins, [box[axis] for axis in axes], lengths, counts)
        values = _reals(array).reshape([len(box[axis]) for axis in axes]) / sizes.max()
        return np.ix_(rows, columns), np.add.reduceat(np.add.reduceat(values, downs, 0), acrosses, 1)

    totals = np.zeros(counts)
    for place, sums in scan([store], look, threads):
        totals[place] += sums
    return totals * (sizes.max() / sizes)


def _heat_map(store: Store, axes: list[int], width: int, colored: bool, threads: int) -> Iterator[Text]:
    height, length = (store.shape[axis] for axis in axes)
    margin = len(str(height - 1))
    # In colour, half blocks make two square pixels of each character.
    per_line = 2 if colored else 1
    counts = min(height, _MAP_ROWS * per_line), min(length, max(width - margin - 1, 10), max(48, length * 40 // height))
    means = _block_means(store, axes, counts, threads)
    finite = means[~np.isnan(means)] if not np.isnan(means).all() else np.zeros(1)
    low, high = float(finite.min()), float(finite.max())
    zoom = max(1, min(4, (width - margin - 1) // counts[1], 2 * _MAP_ROWS // counts[0]) // 2 * 2)
    tall = max(1, zoom * per_line // 2)
    pixels = _shares(means, low, high).repeat(tall, 0).repeat(max(zoom, min(4, 24 // counts[1])), 1)
    yield Text(" " * (margin + 1) + _ruler(length, pixels.shape[1], centered=True), "faint")
    named = -1
    for top in range(0, len(pixels), per_line):
        first = -(-(top // tall) * height // counts[0])
        label = str(first) if first != named and (counts[0] <= _MAP_ROWS // 2 or top % (4 * per_line) == 0) else ""
        named = first
        yield Text.assemble((f"{label:>{margin}} ", "faint"), _painted(pixels[top : top + per_line], colored))
    steps = np.linspace(0, 1, 15)
    scale = Text.assemble(*(("▄", _color(step)) for step in steps)) if colored else _painted(steps[None], colored)
    least, greatest = _range_labels(low, high)
    legend = [Text(f"{' ' * margin} {least} ") + scale + Text(f" {greatest}")]
    if counts != (height, length):
        legend.append(Text(f"means of about {height / counts[0]:.0f} × {length / counts[1]:.0f} values", "faint"))
    yield from packed(legend, width)


def _painted(rows: Array, colored: bool) -> Text:
    if not colored:
        shades = ("!" if np.isnan(share) else _SHADES[round(share * (len(_SHADES) - 1))] for share in rows[0])
        return Text("".join(shades))
    return Text.assemble(*(("▀", " on ".join(map(_color, pair))) for pair in rows.T))


def _color(share: float) -> str:
    if np.isnan(share):
        return _NOT_FINITE
    channels = (np.interp(share, np.linspace(0, 1, len(_COLORS)), stops) for stops in _COLORS.T)
    return "rgb({:.0f},{:.0f},{:.0f})".format(*channels)
