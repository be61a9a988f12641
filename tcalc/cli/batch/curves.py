"""`--plot` of a batch: a number is a point on its result's line, and a vector is a line of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tcalc.batch.pairing import Item
from tcalc.batch.variables import number_in
from tcalc.cli.options import Arguments
from tcalc.cli.plot import deliver, require_plot_target, style_of
from tcalc.display.plots.charts import MOST_SERIES, figure_of
from tcalc.display.plots.figure import Figure, Lines
from tcalc.dtypes import Array, numeric
from tcalc.errors import ShapeError, plural, printable, shorten
from tcalc.graph.broadcasting import squeezed
from tcalc.job import Printed, Request
from tcalc.storage import ArrayStore, Declared

_ROOM_FOR_NAMES = 72
"""In characters, along the axis."""


class Curves:
    def __init__(self, arguments: Arguments, request: Request) -> None:
        require_plot_target(arguments)
        self._arguments = arguments
        self._title = shorten(request.scripts[-1].text.strip().rpartition("\n")[2], 80)
        self._items: list[Item] = []
        self._points: list[dict[str, complex]] = []
        self._vectors: list[tuple[str, Array]] = []

    def add(self, item: Item, results: Mapping[str, Printed | Declared]) -> None:
        arrays = {name: r for name, r in results.items() if isinstance(r, np.ndarray)}
        numbers = {name: numeric(r).item() for name, r in arrays.items() if r.size == 1}
        vectors = {} if numbers else {name: r for name, r in arrays.items() if len(squeezed(r.shape)) == 1}
        if not (numbers or vectors):
            message = f"--plot of a batch needs a number or a vector to print for each item, and {item.label} has none"
            raise ShapeError(message, hint="reduce it, as in norm(x) or mean(x, axis=0)")
        self._items.append(item)
        self._points.append(numbers)
        for name, vector in vectors.items():
            self._vectors.append((item.label if name == "out" else f"{name}, {item.label}", numeric(vector).ravel()))
        if len(self._vectors) > MOST_SERIES:
            raise ShapeError(f"a plot has at most {MOST_SERIES} lines", hint="for a heat map, add --stack")
        if self._vectors and any(self._points):
            raise ShapeError("--plot of a batch draws numbers or vectors, and these items give both")

    def draw(self) -> None:
        figure = self._of_vectors() if self._vectors else self._of_numbers()
        count = len(self._items)
        deliver(figure._replace(subtitle=f"{count:,} {plural('item', count)}"), self._arguments)

    def _of_vectors(self) -> Figure:
        lengths = {len(vector) for _, vector in self._vectors}
        if len(lengths) > 1:
            raise ShapeError(f"the lines of a plot have one length, and these have {min(lengths)} to {max(lengths)}")
        return self._figure([("index", np.arange(max(lengths))), *self._vectors])

    def _of_numbers(self) -> Figure:
        if len(self._items) < 2:
            raise ShapeError("--plot of a batch needs the results of two items or more")
        lines = [
            (self._title if name == "out" else name, np.array([point.get(name, np.nan) for point in self._points]))
            for name in dict.fromkeys(name for point in self._points for name in point)
        ]
        rows, (name, *others) = np.arange(len(self._items)), self._items[0].values
        texts = [item.values[name] for item in self._items]
        if not others and None not in (places := list(map(number_in, texts))):
            return self._figure([(name, np.array(places, float)), *lines])
        if others or len(rows) * (max(map(len, texts)) + 1) > _ROOM_FOR_NAMES or "x" in self._arguments.log:
            return self._figure([("item", rows), *lines])
        figure = self._figure([(name, rows), *lines])
        if not isinstance(chart := figure.chart, Lines):
            return figure
        ticks = list(zip(chart.x.shares(rows).tolist(), map(printable, texts), strict=True))
        return figure._replace(chart=chart._replace(x=chart.x._replace(ticks=ticks)))

    def _figure(self, columns: Sequence[tuple[str, Array]]) -> Figure:
        stores = [(label, ArrayStore(values * 1.0)) for label, values in columns]
        return figure_of(self._title, stores, style=style_of(self._arguments))
