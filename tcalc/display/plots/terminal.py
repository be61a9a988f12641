"""A figure in characters: Braille dots for lines, and blocks for bars and pixels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np
from rich.text import Text

from tcalc.display.plots.figure import Axis, Bars, Figure, Lines, Raster, Series, round_step
from tcalc.display.plots.sampling import bin_edges, pooled
from tcalc.display.tensors.pretty import packed, statistic
from tcalc.dtypes import Array
from tcalc.errors import printable, shorten
from tcalc.storage import ArrayStore

_ROWS, _MAP_ROWS, _WIDEST = 12, 20, 100
_BRAILLE_BITS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
_SERIES_STYLES = ("chart", "yellow", "green", "magenta", "cyan", "red", "default", "faint")
# Without colour, every line but the first is drawn in a character of its own.
_SERIES_MARKS = "⠒•×+o*#~"
_MARKERS = "●○◆◇■□▲△"
_SHADES, _EIGHTHS = "·░▒▓█", " ▁▂▃▄▅▆▇█"
# Viridis: from dark to light, so that the order survives any kind of colour vision.
_COLORS = np.array([(60, 10, 90), (55, 85, 140), (35, 145, 140), (95, 200, 100), (250, 230, 40)]) / 255
_NOT_FINITE = "rgb(255,40,40)"


def figure_lines(figure: Figure, width: int, colored: bool) -> list[Text]:
    """`colored` says that the terminal has colours enough for a scale."""
    room = min(width, _WIDEST) - 2
    match figure.chart:
        case Lines() | Bars() as chart:
            body = list(_framed(chart, room, colored))
        case Raster() as raster:
            body = list(_raster(raster, room, colored))
        case None:
            body = [Text("no value is finite", "faint")]
    words = [Text(printable(text), "faint") for text in figure.remarks]
    words += [Text(printable(text), "bad") for text in figure.alarms]
    heading = [Text(printable(shorten(figure.title, width)), "name"), Text(printable(figure.subtitle), "dtype")]
    return packed(heading, width) + [Text("  ") + line for line in (*body, *packed(words, room))]


def _framed(chart: Lines | Bars, width: int, colored: bool) -> Iterator[Text]:
    intervals = max(len(chart.y.ticks) - 1, 1)
    last = intervals * round(_ROWS / intervals)  # so that each tick has a row
    labels = {round((1 - share) * last): label for share, label in chart.y.ticks}
    margin = max(map(len, labels.values()))
    columns = max(width - margin - 2, 10)
    if isinstance(chart, Lines):
        rows, flagged = _curves(chart, last + 1, columns, colored), chart.flagged
    else:
        columns -= columns % len(chart.heights) if columns > len(chart.heights) else 0
        rows, flagged = _bars(chart.heights, last, columns), ()
    if chart.y.label:
        yield Text(printable(shorten(chart.y.label, width)), "faint")
    for number, row in enumerate(rows):
        row.rstrip()
        yield Text.assemble((f"{labels.get(number, ''):>{margin}} {'┤' if number in labels else '│'}", "faint"), row)
    marks = {round(share * (2 * columns - 1)) // 2 for share in flagged}
    rule = [("!", "bad") if at in marks else ("─", "faint") for at in range(columns)]
    yield Text.assemble((f"{'0' if isinstance(chart, Bars) else '':>{margin}} └", "faint"), *rule)
    indent = " " * (margin + 2)
    yield Text(indent + _ruler(chart.x.ticks, columns), "faint")
    if chart.x.label:
        yield Text(indent + printable(shorten(chart.x.label, columns)).center(columns).rstrip(), "faint")
    if isinstance(chart, Lines) and chart.has_legend:
        yield from (Text(indent) + line for line in packed(_legend(chart.series, columns, colored), columns))


def _legend(series: Sequence[Series], width: int, colored: bool) -> list[Text]:
    return [
        Text.assemble((("⠒" if colored else mark) * 2, style), " ", printable(shorten(each.label, width - 3)))
        for each, style, mark in zip(series, _SERIES_STYLES, _SERIES_MARKS, strict=False)
    ]


def _curves(lines: Lines, rows: int, columns: int, colored: bool) -> list[Text]:
    cells = [[(" ", "")] * columns for _ in range(rows)]
    for number, each in enumerate(lines.series):
        dots = _dots(each, 4 * rows, 2 * columns).reshape(rows, 4, columns, 2)
        codes = (dots * _BRAILLE_BITS[:, None, :]).sum(axis=(1, 3))
        for row, column in np.argwhere(codes):
            glyph = chr(0x2800 + codes[row, column]) if colored or not number else _SERIES_MARKS[number]
            cells[row][column] = glyph, _SERIES_STYLES[number]
        if lines.has_markers:
            for row, column in np.argwhere(_dots(each._replace(joined=False), 4 * rows, 2 * columns)):
                cells[row // 4][column // 2] = _MARKERS[0 if colored else number], _SERIES_STYLES[number]
    return [Text.assemble(*row) for row in cells]


def _dots(series: Series, height: int, width: int) -> Array:
    canvas = np.zeros((height, width), bool)
    # The ends of the axis lie in the middle of the first and the last row, beside their ticks.
    points = np.stack([1.5 + (1 - series.y) * (height - 4), series.x * (width - 1)], axis=1)
    if series.joined:
        starts, moves = points[:-1], np.diff(points, axis=0)
        steps = np.nan_to_num(np.abs(moves).max(axis=1)).astype(int) + 1
        stroke = np.arange(len(steps)).repeat(steps)
        along = (np.arange(len(stroke)) - (steps.cumsum() - steps)[stroke]) / steps[stroke]
        points = np.concatenate([points, starts[stroke] + moves[stroke] * along[:, None]])
    canvas[tuple(np.rint(points[~np.isnan(points).any(axis=1)]).astype(int).T)] = True
    return canvas


def _bars(heights: Array, rows: int, columns: int) -> list[Text]:
    """Only an empty bin is blank, so that a single outlier shows."""
    tallest = np.maximum.reduceat(heights, np.arange(columns) * len(heights) // columns)
    eighths = np.ceil(tallest * 8 * rows - 1e-9).astype(int) | ((tallest > 0) & (tallest * 8 * rows < 1))
    return [
        Text("".join(_EIGHTHS[level] for level in (eighths - 8 * row).clip(0, 8)), "chart")
        for row in reversed(range(rows))
    ]


def _ruler(ticks: Sequence[tuple[float, str]], columns: int) -> str:
    """Each label under its place, less those that would touch the one before."""
    line = ""
    for share, label in ticks:
        start = max(0, min(round(share * (columns - 1)) - len(label) // 2, columns - len(label)))
        if start > len(line) or not line:
            line = line.ljust(start) + label
    return line


def _raster(raster: Raster, width: int, colored: bool) -> Iterator[Text]:
    height, length = raster.shape
    margin = len(str(height - 1))
    room = max(width - margin - 1, 10)
    # A character is twice as tall as wide. In colour, half blocks make two square pixels of it.
    per_line = 2 if colored else 1
    zoom = min(room / length, 2 * _MAP_ROWS / height, 4)
    zoom = zoom // 2 * 2 if zoom >= 2 else min(zoom, 1)
    # Cells are square, but for a matrix so slender that it would vanish.
    columns = max(round(length * zoom), min(4 * length, 24) // length * length or 24)
    rows = max(round(height * zoom * per_line / 2), min(height, 6 * per_line))
    counts = min(rows, raster.pixels.shape[0]), min(columns, raster.pixels.shape[1])
    blocks, scale = raster._replace(pixels=pooled(ArrayStore(raster.pixels), counts, peaks=raster.keeps_peaks)).scaled()
    pixels = blocks[np.arange(rows) * counts[0] // rows][:, np.arange(columns) * counts[1] // columns]
    step = int(round_step(Fraction(length * (2 * len(str(length)) + 1), columns), whole=True))
    ticks = [(((at + 0.5) / length * columns - 0.5) / (columns - 1), str(at)) for at in range(0, length, step)]
    across, down = (printable(shorten(label, width)) for label in raster.labels)
    yield from packed(
        [Text(f"{label} {arrow}", "faint") for label, arrow in ((down, "↓"), (across, "→")) if label], width
    )
    yield Text(" " * (margin + 1) + _ruler(ticks, columns), "faint")
    firsts, named = bin_edges(height, counts[0])[np.arange(rows) * counts[0] // rows], -1
    for top in range(0, rows, per_line):
        is_named = firsts[top] != named and (counts[0] <= _MAP_ROWS // 2 or top % (4 * per_line) == 0)
        named = firsts[top]
        label = f"{named if is_named else '':>{margin}} "
        yield Text.assemble((label, "faint"), _painted(pixels[top : top + per_line], colored))
    legend = [Text(" " * (margin + 1)) + _color_bar(scale, colored)] if scale else []
    if scale and counts != raster.shape:
        sizes = f"about {height / counts[0]:.0f} × {length / counts[1]:.0f} values"
        legend.append(Text(f"{'the greatest' if raster.keeps_peaks else 'means'} of {sizes}", "faint"))
    yield from packed(legend, width)


def _color_bar(scale: Axis, colored: bool) -> Text:
    steps = np.linspace(0, 1, 15)
    bar = Text.assemble(*(("▄", _color(step)) for step in steps)) if colored else _painted(steps[None], colored)
    # With the digits that it takes to tell them apart.
    choices = ([statistic(end, digits) for end in (scale.low, scale.high)] for digits in range(4, 18))
    least, greatest = next(labels for labels in choices if float(labels[0]) != float(labels[1]))
    return Text(f"{least} ") + bar + Text(f" {greatest}")


def _painted(rows: Array, colored: bool) -> Text:
    if colored:
        return Text.assemble(*(("▀", " on ".join(map(_color, pair))) for pair in rows.swapaxes(0, 1)))
    shares = rows[0].mean(axis=1) if rows.ndim == 3 else rows[0]
    return Text("".join("!" if np.isnan(share) else _SHADES[round(share * (len(_SHADES) - 1))] for share in shares))


def _color(pixel: Array) -> str:
    """Of a share of the scale, or of red, green and blue."""
    if np.isnan(pixel).any():
        return _NOT_FINITE
    stops = np.linspace(0, 1, len(_COLORS))
    channels = pixel if pixel.ndim else [np.interp(pixel, stops, channel) for channel in _COLORS.T]
    return "rgb({:.0f},{:.0f},{:.0f})".format(*(255 * channel for channel in channels))
