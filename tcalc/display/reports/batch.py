"""A batch as a table, a row as each item finishes: the values of the pattern's names, then the results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tcalc.display.page import Page
from tcalc.display.table import write_row
from tcalc.display.tensors.data import csv_numbers, json_string, json_tensor, json_type
from tcalc.display.tensors.plain import plain
from tcalc.dtypes import dtype_of
from tcalc.errors import TcalcError, printable
from tcalc.io.text import csv_name, csv_quoted
from tcalc.storage import Declared, SparseArray, Tensor

Cell = Tensor | Declared | str

_PRETTY_DIGITS = 6
_PRETTY_ELEMENTS = 8
_PRETTY_WIDTH = 12
_WIDEST_PADDING = 80


class Rows:
    """`labels` are the values of `names` in all the rows to come, from which `pretty` takes its widths."""

    def __init__(
        self,
        format: str,
        names: Sequence[str],
        labels: Iterable[Mapping[str, str]],
        precision: int | None = None,
        separator: str = "",
    ) -> None:
        self._separator = separator or ("," if format == "csv" else "\t")
        self._format = format
        self._names = names
        self._precision = precision or (_PRETTY_DIGITS if format == "pretty" else None)
        self._header: list[str] | None = None
        self._widths = list(map(len, names))
        for values in labels if format == "pretty" else ():
            lengths = [min(_WIDEST_PADDING, len(printable(values.get(name, "")))) for name in names]
            self._widths = list(map(max, self._widths, lengths))

    def text(self, values: Mapping[str, str], results: Mapping[str, Cell]) -> str:
        """The row, after a header if it is the first."""
        if self._format == "json":
            fields = [*values.items(), *results.items()]
            return "{" + ", ".join([f"{json_string(name)}: {_json_cell(cell)}" for name, cell in fields]) + "}\n"
        cells = {name: self._cell(result) for name, result in results.items()}
        header = ""
        # A tuple such as x.shape may be longer for a later item.
        if self._header is None or not cells.keys() <= set(self._header):
            if self._format == "csv" and self._header is not None:
                hint = "make the tuple a vector, as in array(x.shape), or use --format json"
                raise TcalcError(f"this item has {len(cells)} results, more than the header has columns", hint=hint)
            self._header = list(cells)
            self._widths[len(self._names) :] = [max(_PRETTY_WIDTH, len(name), len(cells[name])) for name in cells]
            header = self._line(list(map(self._cell, [*self._names, *self._header])))
        labels = [self._cell(values[name]) for name in self._names]
        return header + self._line([*labels, *(cells.get(name, "") for name in self._header)])

    def _line(self, cells: list[str]) -> str:
        if self._format == "pretty":
            write_row(page := Page(_WIDEST_PADDING), cells, self._widths)
            return page.plain()
        return self._separator.join(cells) + "\n"

    def _cell(self, cell: Cell) -> str:
        if isinstance(cell, str):
            return csv_name(cell) if self._format == "csv" else printable(cell)
        if isinstance(cell, Declared):
            text = f"{cell.dtype} {cell.shape}"
        elif self._format == "pretty" and isinstance(cell, SparseArray):
            text = f"sparse {dtype_of(cell.values)} {cell.shape}"
        elif self._format == "pretty" and not isinstance(cell, SparseArray) and cell.size > _PRETTY_ELEMENTS:
            first = "".join(plain(cell.reshape(-1)[:3], self._precision))
            text = f"{dtype_of(cell)} {cell.shape} {first[:-1]}, ...]"
        elif self._format == "csv" and not isinstance(cell, SparseArray) and not cell.ndim:
            (text,) = csv_numbers(cell, self._precision)
        else:
            text = "".join(plain(cell, self._precision))
        return csv_quoted(text) if self._format == "csv" else text


def _json_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return json_string(cell)
    return f"{{{json_type(cell.dtype, cell.shape)}}}" if isinstance(cell, Declared) else "".join(json_tensor(cell))
