"""A figure as a .png, .svg or .pdf, drawn by Matplotlib."""

from __future__ import annotations

import importlib.util
import io
import textwrap
import warnings
from typing import Any

import numpy as np

from tcalc.display.plots.figure import Axis, Bars, Figure, Lines, Raster
from tcalc.errors import FileError, printable, shorten
from tcalc.io import Outputs

SUFFIXES = (".png", ".svg", ".pdf")
_STYLE = {
    "text.parse_math": False,  # a $ in a title is the user's text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "svg.hashsalt": "tcalc",
}
_NOT_FINITE = "#ff2828"
_SLENDEREST = 8


def require_drawable(path: str) -> None:
    if not path.lower().endswith(SUFFIXES):
        raise FileError(path, "its suffix names no format for a plot", hint=f"end it in one of {', '.join(SUFFIXES)}")
    if importlib.util.find_spec("matplotlib") is None:
        raise FileError(path, "a plot in a file needs Matplotlib", hint="pip install matplotlib")


def save_figure(figure: Figure, path: str) -> None:
    require_drawable(path)
    import matplotlib.figure
    import matplotlib.style

    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        canvas = matplotlib.figure.Figure((7.2, 4.8), dpi=150, layout="compressed")
        axes = canvas.add_subplot()
        match figure.chart:
            case Lines() as lines:
                _draw_lines(axes, lines)
            case Bars(x, y, heights):
                axes.stairs(heights, np.linspace(0, 1, len(heights) + 1), fill=True)
                _draw_axes(axes, x, y, margin=0)
            case Raster() as raster:
                _draw_raster(axes, raster)
            case None:
                axes.set_axis_off()
                axes.text(0.5, 0.5, "no value is finite", ha="center")
        facts = _text(" · ".join([figure.subtitle, *figure.remarks, *figure.alarms]), 120)
        facts = textwrap.fill(facts, 80)  # A line wider than the figure would squeeze the axes.
        axes.set_title(_text(figure.title), loc="left", fontweight="bold", pad=20 + 11 * facts.count("\n"))
        axes.annotate(facts, (0, 1), (0, 6), "axes fraction", "offset points", color="0.4", fontsize=9)
        drawn = io.BytesIO()
        canvas.savefig(drawn, format=path[-3:].lower(), bbox_inches="tight")
    with Outputs() as outputs:
        outputs.add_bytes(path, drawn.getvalue())


def _text(text: str, width: int = 70) -> str:
    return printable(shorten(text, width))


def _draw_axes(axes: Any, x: Axis, y: Axis, margin: float) -> None:
    for drawn, axis in ((axes.xaxis, x), (axes.yaxis, y)):
        drawn.set_ticks([share for share, _ in axis.ticks], [label for _, label in axis.ticks])
        drawn.set_label_text(_text(axis.label))
    axes.set(xlim=(-0.02, 1.02), ylim=(-margin, 1.02))
    axes.grid()


def _draw_lines(axes: Any, lines: Lines) -> None:
    curves = []
    for series in lines.series:
        drawn = np.pad(~np.isnan(series.x + series.y), 1)
        # A point between two gaps has no line to show it.
        marked = drawn[1:-1] & (~(drawn[:-2] | drawn[2:]) | (len(series.x) <= 40) | (not series.joined))
        style = ("o" if lines.has_markers else ".") + ("-" if series.joined else "")
        every = None if lines.has_markers else marked
        curves += axes.plot(series.x, series.y, style, markevery=every, linewidth=1.3, markersize=4)
    axes.vlines(lines.flagged, -0.02, 1.02, _NOT_FINITE, ":", linewidth=1)
    _draw_axes(axes, lines.x, lines.y, margin=0.02)
    if lines.has_legend:
        axes.legend(curves, [_text(series.label, 50) for series in lines.series], loc="best")


def _draw_raster(axes: Any, raster: Raster) -> None:
    import matplotlib

    height, width = raster.shape
    pixels, scale = raster.scaled()
    if not scale:
        pixels = np.where(np.isnan(pixels).any(axis=2, keepdims=True), matplotlib.colors.to_rgb(_NOT_FINITE), pixels)
    colors = matplotlib.colormaps["viridis"].with_extremes(bad=_NOT_FINITE)
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    image = axes.imshow(pixels, colors, vmin=0, vmax=1, extent=extent, aspect="auto", interpolation="none")
    axes.set_box_aspect(min(max(height / width, 1 / _SLENDEREST), _SLENDEREST))
    axes.locator_params(integer=True, min_n_ticks=1, nbins="auto", steps=[1, 2, 5, 10])
    axes.set(xlabel=_text(raster.labels[0]), ylabel=_text(raster.labels[1]))
    axes.spines[:].set_visible(False)
    if scale:
        bar = axes.figure.colorbar(image, aspect=min(max(20 * height / width, 5), 20))
        bar.set_ticks([share for share, _ in scale.ticks], labels=[label for _, label in scale.ticks])
