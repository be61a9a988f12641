"""`--plot` of a batch: a line for each result, with a point for each item."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np

from tcalc.batch.pairing import Item
from tcalc.cli.options import Arguments
from tcalc.cli.plot import deliver, require_plot_target, style_of
from tcalc.display.plots.charts import figure_of
from tcalc.dtypes import numeric
from tcalc.errors import ShapeError, shorten
from tcalc.job import Printed, Request
from tcalc.storage import ArrayStore, Declared


class Curves:
    def __init__(self, arguments: Arguments, request: Request) -> None:
        require_plot_target(arguments)
        self._arguments = arguments
        self._title = shorten(request.scripts[-1].text.strip().rpartition("\n")[2], 80)
        self._items: list[Item] = []
        self._points: list[dict[str, complex]] = []

    def add(self, item: Item, results: Mapping[str, Printed | Declared]) -> None:
        numbers = {name: r for name, r in results.items() if isinstance(r, np.ndarray) and r.size == 1}
        if not numbers:
            hint = "reduce it, as in norm(x), or add --stack to plot the items as one tensor"
            raise ShapeError(
                f"--plot of a batch needs a number to print for each item, and {item.label} has none", hint=hint
            )
        self._items.append(item)
        self._points.append({name: numeric(number).item() for name, number in numbers.items()})

    def draw(self) -> None:
        names = dict.fromkeys(name for point in self._points for name in point)
        if len(self._items) < 2:
            raise ShapeError("--plot of a batch needs the results of two items or more")
        lines = [
            (self._title if name == "out" else name, [point.get(name, np.nan) for point in self._points])
            for name in names
        ]
        columns = [(label, ArrayStore(np.array(values) * 1.0)) for label, values in (self._axis(), *lines)]
        figure = figure_of(self._title, columns, style=style_of(self._arguments))
        deliver(figure._replace(subtitle=f"{len(self._items):,} items"), self._arguments)

    def _axis(self) -> tuple[str, list[float]]:
        """A pattern's one name where its values are numbers, as layers and steps are; or else the number of the row."""
        if len(names := list(self._items[0].values)) == 1:
            with contextlib.suppress(ValueError):
                if np.isfinite(places := [float(item.values[names[0]]) for item in self._items]).all():
                    return names[0], places
        return "item", list(range(len(self._items)))
