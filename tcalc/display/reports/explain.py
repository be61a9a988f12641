"""What `--explain` draws."""

from __future__ import annotations

import numpy as np

from tcalc.diagnose.explain import MOST_ROWS, Preview, Row
from tcalc.display.page import Page, Words, text_of
from tcalc.display.table import branched, write_table
from tcalc.display.tensors.plain import plain
from tcalc.dtypes import Array, numeric
from tcalc.ops.sparse.tensor import Sparse

_DIGITS = 4
# A long chain would otherwise repeat nearly all of its source on every line.
_LONGEST_SOURCE = 200
_SHORTEST_SOURCE = 24


def write_tree(page: Page, root: Row) -> None:
    drawn = list(branched(page, root, lambda row: row.children))
    columns: dict[str, list[Words]] = {
        "dtype": [(_dtype(row), "dtype") for _, row in drawn],
        "shape": [(str(row.value.shape) if row.value else "", "shape") for _, row in drawn],
        "value": [_preview(page, row.preview) for _, row in drawn],
        "gradient": [_preview(page, row.gradient) for _, row in drawn],
        "digits lost": [_loss(row) for _, row in drawn],
        "": [_remark(row) for _, row in drawn],
    }
    shown = {title: cells for title, cells in columns.items() if any(map(text_of, cells))}
    taken = sum(2 + max(map(len, [title, *map(text_of, cells)])) for title, cells in shown.items())
    room = _LONGEST_SOURCE if page.width is None else page.width - taken
    sources = [branches + _source(row, max(room - len(branches), _SHORTEST_SOURCE)) for branches, row in drawn]
    leads = [_continued(branches, row) for branches, row in drawn]
    write_table(page, ["expression", *shown], list(zip(sources, *shown.values(), strict=True)), leads=leads)
    if any(row.has_more for _, row in drawn):
        page.line((f"Only the top {MOST_ROWS} nodes are drawn. Explain a part to see more.", "faint"))


def _source(row: Row, most: int) -> str:
    text = " ".join(row.span.text.split())
    text = f"{row.name} = {text}" if row.name else text
    return text if len(text) <= most else f"{text[: most // 2 - 2]} ... {text[3 - most // 2 :]}"


def _continued(branches: str, row: Row) -> str:
    """The branches on a further line of the same row."""
    return branches.replace("├─", "│ ").replace("└─", "  ") + ("│   " if row.children else "    ")


def _dtype(row: Row) -> str:
    return f"{'sparse ' * isinstance(row.value, Sparse)}{row.value.dtype}" if row.value else ""


def _preview(page: Page, preview: Preview | None) -> Words:
    def text(array: Array) -> str:
        return "".join(plain(array, page.precision or _DIGITS))

    if preview is None:
        return ""
    if preview.true:
        return "{:,} of {:,} true".format(*preview.true)
    if preview.whole is not None:
        if not preview.whole.size:
            return "empty"
        return text(preview.whole), "" if np.isfinite(numeric(preview.whole)).all() else "bad"
    assert preview.range
    low, high = map(text, preview.range)
    parts = [] if low == "inf" else [low if low == high else f"{low} to {high}"]
    parts += [f"{count:,} {what}" for what, count in (("NaN", preview.nan), ("inf", preview.inf)) if count]
    return ", ".join(parts), "bad" if preview.nan or preview.inf else ""


def _loss(row: Row) -> Words:
    if row.loss is None:
        return ""
    mean, worst, held = row.loss
    text = f"{mean:.1f} of {held:.1f}" + (f", worst {worst:.1f}" if worst - mean >= 1 else "")
    return text, "bad" if mean > held / 2 else "warning" if worst >= 1 else "faint"


def _remark(row: Row) -> Words:
    if row.wrapped and row.node:
        return "<- wraps around" + (f" in {row.wrapped:,} of {row.node.size:,}" if row.node.size > 1 else ""), "bad"
    return ("<- loses most", "bad") if row.loses_most else ""
