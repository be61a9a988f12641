"""The reports of `diff`, `show`, `explain` and `why`: the commands' own."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from tcalc.api.devices import Visit
from tcalc.api.sessions import open_session, script_of, warn
from tcalc.api.tensors import container_of, stored_of, value_of
from tcalc.diagnose import explain as explaining
from tcalc.diagnose.diff import model
from tcalc.diagnose.diff.comparison import Criteria
from tcalc.diagnose.sources import Source, open_source, source_of
from tcalc.diagnose.summary import summarize
from tcalc.diagnose.why.blame import blame
from tcalc.display.page import Page, json_line
from tcalc.display.progress import Bar
from tcalc.display.reports.diff import diff_records, diff_totals, write_diff
from tcalc.display.reports.explain import write_tree
from tcalc.display.reports.show import summary_record, write_summaries
from tcalc.display.reports.why import blame_text
from tcalc.engine import Settings
from tcalc.errors import TcalcError
from tcalc.interpreter.values import as_tensor
from tcalc.job import Job, Request

_NOTEBOOK_WIDTH = 110


class Report:
    """True if all is well. `str()` gives the command's text."""

    json: dict[str, Any] | None
    """The command's JSON, parsed. `explain` and `why` have none."""
    verdict: str | None
    """For a check, the worst of `rounding`, `inconclusive` and `wrong`."""

    def __init__(self, write: Callable[[Page], None], is_well: bool, data: dict[str, Any] | None = None) -> None:
        self._write = write
        self._is_well = is_well
        self.json = data and json.loads(json_line(data))
        self.verdict = data.get("verdict") if data else None

    def __bool__(self) -> bool:
        return self._is_well

    def __repr__(self) -> str:
        self._write(page := Page())
        return page.plain().removesuffix("\n")

    def _repr_html_(self) -> str:
        from tcalc.display.console import make_console

        self._write(page := Page(_NOTEBOOK_WIDTH))
        console = make_console("always", file=io.StringIO(), width=_NOTEBOOK_WIDTH)
        console.record, console.is_jupyter = True, False
        console.print(page, soft_wrap=True)
        return console.export_html(inline_styles=True, code_format='<pre style="line-height: 1.2">{code}</pre>')


def diff(
    got: Any,
    ref: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    max_l2: float | None = None,
    squeeze: bool = False,
    match: str = "names",
    engine: str | None = None,
    threads: int | None = None,
) -> Report:
    """Compares two tensors, mappings or paths, as `tcalc diff` does."""
    with Bar(), Visit() as visit:
        session = open_session(Settings(visit.place(engine, got, ref), threads=threads))
        criteria = Criteria(rtol, atol, max_l2, squeeze, match=match)
        found = model.diff(session, _source("got", got), _source("ref", ref), criteria)
    data = {**diff_totals(found), "tensors": diff_records(found)}
    return Report(lambda page: write_diff(page, found), found.equal, data)


def assert_close(got: Any, ref: Any, **options: Any) -> None:
    """Raises `AssertionError` with the report of `diff`, unless that finds no difference."""
    __tracebackhide__ = True
    if not (report := diff(got, ref, **options)):
        raise AssertionError(f"the tensors differ\n{report}")


def show(x: Any) -> Report:
    """The statistics of a tensor, a mapping or a path, as `tcalc show` gives them. True if all is finite."""
    entries = _source("x", x).in_natural_order()
    if not entries:
        raise TcalcError("there are no tensors to show")
    summaries = [(entry.name, summarize(entry.open(), Settings().thread_count)) for entry in entries]
    is_finite = not any(summary.nan or summary.inf for _, summary in summaries)
    records = [summary_record(*named) for named in summaries]
    return Report(lambda page: write_summaries(page, summaries), is_finite, {"tensors": records})


def explain(source: str, inputs: Mapping[str, Any] | None = None, *, upstream: Any = None) -> Report:
    """The last statement as a tree of values, gradients and digits lost, as `--explain` draws it."""
    job = _job(source, inputs)
    weights = None if upstream is None else as_tensor(value_of("upstream", upstream))
    root = explaining.explain(job.session, job.statements, weights)
    return Report(lambda page: write_tree(page, root), True)


def why(source: str, inputs: Mapping[str, Any] | None = None) -> Report:
    """The operation that first made a NaN or inf, as `--why` names it. True if there is none."""
    job = _job(source, inputs)
    found = blame(job.session, job.results, job.statements)

    def write(page: Page) -> None:
        for line in f"why: {blame_text(found, job.results)}".split("\n"):
            page.line(line)

    return Report(write, not found)


def _job(source: str, inputs: Mapping[str, Any] | None) -> Job:
    return Job(open_session(Settings(), inputs), Request([script_of(source)]))


def _source(label: str, given: Any) -> Source:
    if isinstance(given, str | os.PathLike):
        return open_source(os.fspath(given), warn)
    if isinstance(given, tuple):
        given = {f"out_{position}": item for position, item in enumerate(given)}
    return source_of(label, container_of(label, given) if isinstance(given, Mapping) else stored_of(label, given))
