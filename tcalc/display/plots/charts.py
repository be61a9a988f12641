"""From tensors to figures: which chart a value gets, and over which axes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tcalc.diagnose.scan import OnDemand, read_box
from tcalc.diagnose.summary import Summary, summarize
from tcalc.display.plots.figure import Axis, Bars, Figure, Lines, Raster, Series, axis_of_decades, axis_over
from tcalc.display.plots.sampling import Envelope, bin_edges, envelope, occupied_cells, pooled, reals
from tcalc.display.plots.style import PLAIN, Style
from tcalc.dtypes import FLOAT64, INT64, Array, Shape
from tcalc.errors import LimitError, ShapeError
from tcalc.graph.broadcasting import squeezed
from tcalc.storage import Box, Layout, Store
from tcalc.storage.generated import Counting

_LARGEST = 1 << 34
_MOST_POINTS, _MOST_PIXELS, _BARS = 2048, 1024, 48
MOST_SERIES = 8

Named = tuple[str, Store]


def require_plottable(shapes: Sequence[Shape]) -> None:
    """Refuses, before anything is computed, what has no picture."""
    for shape in shapes:
        extents = squeezed(shape)
        _require_elements(shape)
        if len(shapes) > 1 and len(extents) != 1:
            raise ShapeError(f"a tuple is plotted as lines, and one item has the shape {shape}", hint="give vectors")
        if math.prod(shape) != math.prod(shapes[0]):
            raise ShapeError(f"lines are plotted against the first of a tuple, {shapes[0]}, and one is {shape}")
        if not extents or (len(extents) > 2 and extents[2:] not in ((3,), (4,))):
            hint = "take a slice, as in x[0]; an image is height by width by 3 or 4"
            hint = hint if extents else "for a function, try x = linspace(-3, 3); (x, sin(x))"
            raise ShapeError(f"a plot needs a vector, a matrix or an image, and the shape is {shape}", hint=hint)
    if not 0 < len(shapes) <= MOST_SERIES + 1:
        raise ShapeError(f"a plot has from 1 to {MOST_SERIES} lines", hint="stack more into a matrix, for a heat map")


def _require_elements(shape: Shape) -> None:
    if 0 in shape:
        raise ShapeError(f"there is nothing to plot: the shape is {shape}")
    if math.prod(shape) > _LARGEST:
        raise LimitError(f"a plot can take {_LARGEST:,} values at most", hint="take a slice, as in x[::1000]")


def figure_of(title: str, values: Sequence[Named], threads: int = 1, style: Style = PLAIN) -> Figure:
    """Lines for a vector or several, a heat map for a matrix, or an image."""
    require_plottable([store.shape for _, store in values])
    summaries = [summarize(store, threads, bins=0) for _, store in values]
    stores = [_squeezed(store) for _, store in values]
    figure = _frame(title, [name for name, _ in values], summaries)
    if len(stores[0].shape) == 1:
        named = [(name, store) for (name, _), store in zip(values, stores, strict=True)]
        return _styled_lines(figure, named, summaries, threads, style)
    if style.log or style.markers:
        hint = "for a logarithmic scale, plot log10(x)" if style.log else ""
        raise ShapeError(f"--{'log' if style.log else 'markers'} is for lines, and this is no vector", hint=hint)
    if summaries[0].min is None:
        return figure
    if len(stores[0].shape) == 2:
        chart = _raster(stores[0], threads)
    else:
        chart, remarks = _image(stores[0], summaries[0], threads)
        figure = figure._replace(remarks=[*figure.remarks, *remarks])
    return figure._replace(chart=chart._replace(labels=(style.xlabel, style.ylabel)))


def _styled_lines(figure: Figure, values: list[Named], summaries: list[Summary], threads: int, style: Style) -> Figure:
    """A logarithmic axis is drawn from the logarithms of the values."""
    has_legend, (length,) = len(values) > 1, values[0][1].shape
    if "x" in style.log and not has_legend:
        indices = Counting(length, INT64)
        values, summaries = [("", indices), *values], [summarize(indices, threads, bins=0), *summaries]
    for at, (name, store) in enumerate(values):
        if ("x" if at == 0 and len(values) > 1 else "y") in style.log:
            logarithms, summaries[at], alarms = _logarithms(store, summaries[at], threads, name if has_legend else "")
            values[at] = name, logarithms
            figure = figure._replace(alarms=[*figure.alarms, *(alarms if name else ())])
    if not (lines := _lines(values, summaries, threads, style.log)):
        return figure
    x, y = lines.x._replace(label=style.xlabel or lines.x.label), lines.y._replace(label=style.ylabel)
    return figure._replace(chart=lines._replace(x=x, y=y, has_legend=has_legend, has_markers=style.markers))


def _logarithms(store: Store, summary: Summary, threads: int, name: str = "") -> tuple[Store, Summary, list[str]]:
    """With their summary, and a word on the values that have none."""

    def make(box: Box) -> Array:
        with np.errstate(all="ignore"):
            return np.log10(reals(read_box(store, box)))

    found = summarize(logarithms := OnDemand(FLOAT64, Layout.contiguous(store.shape), [store], make), threads, bins=0)
    lost = found.nan + found.inf - summary.nan - summary.inf
    return logarithms, found, [f"{lost:,} not above 0{f' in {name}' if name else ''}, left out"] if lost else []


def histogram_of(title: str, store: Store, threads: int = 1, style: Style = PLAIN) -> Figure:
    _require_elements(store.shape)
    if style.markers:
        raise ShapeError("--markers is for lines, and this is a histogram")
    summary = summarize(store, threads, bins=0)
    figure = _frame(title, [title], [summary])
    if summary.mean is not None:
        figure = figure._replace(remarks=[*figure.remarks, f"mean {summary.mean:.4g}, std {summary.std:.4g}"])
    if "x" in style.log:
        store, summary, alarms = _logarithms(store, summary, threads)
        figure = figure._replace(alarms=[*figure.alarms, *alarms])
    if summary.min is None or summary.max is None:
        return figure
    low, high, whole = summary.min, summary.max, not store.dtype.is_inexact
    # A bar for each integer, where even bins would hold different numbers of them.
    by_value = whole and high - low < 256 and max(-low, high) < 1 << 52
    counts = np.array(summarize(store, threads, bins=int(high - low) + 1 if by_value else _BARS).histogram, float)
    x = axis_over(low - 0.5, high + 0.5, whole=True) if by_value else axis_over(float(low), float(high))
    if "x" in style.log:
        x = x._replace(ticks=[(share, f"{10 ** float(power):.3g}") for share, power in x.ticks])
    y = axis_over(0, counts.max(), snapped=True, whole=True)
    if "y" in style.log:  # from a tenth, so that a count of 1 shows
        counts = np.log10(np.maximum(counts, 0.1))
        y = axis_of_decades(-1, counts.max(), "")
    x, y = x._replace(label=style.xlabel), y._replace(label=style.ylabel or "count")
    return figure._replace(chart=Bars(x, y, np.where(counts > (-1 if "y" in style.log else 0), y.shares(counts), 0)))


def error_map(title: str, subtitle: str, errors: Store, threads: int = 1) -> Figure:
    """A vector or matrix of errors. A block shows its worst, so that none is averaged away."""
    _require_elements(errors.shape)
    errors, summaries = _squeezed(errors), [summarize(errors, threads, bins=0)]
    is_vector = len(errors.shape) == 1
    chart = _lines([(title, errors)], summaries, threads) if is_vector else _raster(errors, threads, peaks=True)
    return _frame(title, [title], summaries)._replace(subtitle=subtitle, chart=chart)


def errors_along(title: str, label: str, errors: Mapping[str, float], flagged: str | None, remark: str) -> Figure:
    """One error for each tensor of a model, on a logarithmic axis. An exact tensor is drawn at the bottom.

    `remark` leads up to the name of the `flagged` one.
    """
    values = np.array(list(errors.values()), float)
    is_finite = np.isfinite(values)
    exponents = np.log10(values[is_finite & (values > 0)])
    low, high = (exponents.min(), exponents.max()) if exponents.size else (-1, 0)
    exact = int((values == 0).sum())
    x, y = axis_over(0, len(values) - 1, "tensor", whole=True), axis_of_decades(low - bool(exact), high, label)
    heights = y.shares(np.log10(values, out=np.where(is_finite, y.low, np.nan), where=is_finite & (values > 0)))
    places = x.shares(np.arange(len(values)))
    marked = [number for number, name in enumerate(errors) if name == flagged or not is_finite[number]]
    alarms = [f"{remark} tensor {list(errors).index(flagged)}, {flagged}"] if flagged and flagged in errors else []
    chart = Lines(x, y, [Series(label, places, heights)], places[marked].tolist())
    return Figure(title, f"{len(values):,} tensors", chart, [f"{exact:,} exact, at the bottom"] * bool(exact), alarms)


def _frame(title: str, names: Sequence[str], summaries: Sequence[Summary]) -> Figure:
    alarms = [
        f"{count:,} {kind}{f' in {name}' if len(names) > 1 else ''} {'at' if count == 1 else 'from'} {list(first)}"
        for name, summary in zip(names, summaries, strict=True)
        for kind, count, first in summary.not_finite
    ]
    remarks = ["magnitudes of complex values"] * any(summary.dtype.kind == "c" for summary in summaries)
    return Figure(title, f"{summaries[-1].dtype} {summaries[-1].shape}", None, remarks, alarms)


def _squeezed(store: Store) -> Store:
    def make(box: Box) -> Array:
        taken = iter(box)
        whole = tuple(range(1) if extent == 1 else next(taken) for extent in store.shape)
        return read_box(store, whole).reshape(tuple(map(len, box)))

    shape = squeezed(store.shape) or (1,)
    return store if shape == store.shape else OnDemand(store.dtype, Layout.contiguous(shape), [store], make)


def _range(summaries: Sequence[Summary]) -> tuple[float, float] | None:
    ends = [float(end) for summary in summaries for end in (summary.min, summary.max) if end is not None]
    return (min(ends), max(ends)) if ends else None


def _lines(values: Sequence[Named], summaries: Sequence[Summary], threads: int, log: str = "") -> Lines | None:
    """Several vectors are drawn against the first, and a single one against its indices.

    Along the axes in `log`, the values are logarithms.
    """
    has_x = len(values) > 1
    (length,) = values[0][1].shape
    count = min(length, _MOST_POINTS)
    across, up = _range(summaries[:1]) if has_x else (0, length - 1), _range(summaries[has_x:])
    if across is None or up is None:
        return None
    (left, right), label = across, values[0][0] if has_x else ""
    x = axis_of_decades(left, right, label) if "x" in log else axis_over(left, right, label, whole=not has_x)
    y = axis_of_decades(*up, "") if "y" in log else axis_over(*up, snapped=True)
    if has_x:
        spans = envelope(values[0][1], count, threads)
    else:
        edges = bin_edges(length, count)
        spans = Envelope(edges[:-1], edges[1:] - 1, np.zeros(count, bool))
    starts, ends = x.shares(spans.lows), x.shares(spans.highs)
    places = (starts + ends) / 2
    is_ordered = not (starts[1:] < ends[:-1]).any() or not (ends[1:] > starts[:-1]).any()
    # Joining measurements in no order would only scribble; a curve that doubles back does so in short steps.
    joined = is_ordered or (count == length and np.mean(np.abs(np.diff(places)) < 0.15) > 0.75)
    series, broken = [], spans.broken
    for name, store in values[has_x:]:
        bins = envelope(store, count, threads)
        broken = broken | bins.broken
        if joined:
            series.append(Series(name, *_strokes(places, bins, y)))
        else:
            series.append(Series(name, *occupied_cells(values[0][1], store, x, y, threads), joined=False))
    return Lines(x, y, series, places[broken & ~np.isnan(places)].tolist())


def _strokes(places: Array, bins: Envelope, y: Axis) -> tuple[Array, Array]:
    if np.array_equal(bins.lows, bins.highs, equal_nan=True):
        return places, y.shares(bins.lows)
    return places.repeat(2), y.shares(np.stack([bins.lows, bins.highs], axis=1).reshape(-1))


def _raster(store: Store, threads: int, *, peaks: bool = False) -> Raster:
    height, width = store.shape[:2]
    pixels = pooled(store, (min(height, _MOST_PIXELS), min(width, _MOST_PIXELS)), threads, peaks=peaks)
    return Raster(pixels, (height, width), peaks)


def _image(store: Store, summary: Summary, threads: int) -> tuple[Raster, list[str]]:
    low, high = _range([summary]) or (0, 1)
    whites = [1.0] if store.dtype.is_inexact else [1.0, 255.0, 65535.0][store.dtype.name == "uint8" :]
    white = next((white for white in whites if low >= 0 and high <= white), None)
    scale = axis_over(0, white) if white else axis_over(low, high)
    raster = _raster(store, threads)
    pixels = scale.shares(raster.pixels)
    if pixels.shape[2] == 4:
        pixels = 1 - (1 - pixels[..., :3]) * pixels[..., 3:]  # over white
    remarks = [] if white else [f"black is {low:.4g} and white is {high:.4g}"]
    return raster._replace(pixels=pixels.clip(0, 1)), remarks
