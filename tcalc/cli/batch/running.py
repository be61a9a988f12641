"""Running the items of a batch, here or on a cluster, and printing a row for each."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from tcalc import io
from tcalc.batch import collecting, resuming
from tcalc.batch.in_place import InPlace
from tcalc.batch.inputs import fresh_notes
from tcalc.batch.item import BatchJob, ItemResult
from tcalc.batch.local import LocalRun
from tcalc.batch.pairing import Item
from tcalc.cli.batch.form import Form
from tcalc.cli.batch.log import BatchLog
from tcalc.cli.batch.rows import RowWriter, row_writer
from tcalc.cli.explain import note_new_nan
from tcalc.cli.options import Arguments
from tcalc.cli.output import print_refutation
from tcalc.display.progress import Bar
from tcalc.errors import Refuted, TcalcError
from tcalc.interpreter.library.missing import UnknownName
from tcalc.io.outputs import drafting
from tcalc.job import holds_nan
from tcalc.storage import Declared

_MOST_NANS_TRACED = 3


@dataclass
class BatchRun:
    job: BatchJob
    form: Form
    read_by_all: Sequence[str]
    arguments: Arguments
    log: BatchLog
    _done: int = 0

    def run(self, items: Sequence[Item]) -> int:
        """Gives the exit status."""
        started = time.time_ns()
        is_in_place = not self.arguments.shapes and InPlace.may_apply(self.job, items)
        try:
            with io.Outputs() as tables:
                if not is_in_place:
                    return self._run_all(items, None, tables)
                with InPlace(self.job, items, self.log.notify) as in_place:
                    status = self._run_all(in_place.items, in_place, tables)
                    in_place.finish(self._failure(status) if self.log.has_errors else None)
                return status
        except (KeyboardInterrupt, SystemExit):
            self.log.notify(f"interrupted after {self._done:,} of {len(items):,} items{self._way_on(items, started)}")
            raise

    def _way_on(self, items: Sequence[Item], started: int) -> str:
        container = next((io.split_key(output.text)[0] for output in self.form.outputs if output.is_shared), None)
        if whole := self.form.table or container:
            return f"; {whole} is written whole or not at all, so run it again"
        if not self.form.outputs or self._done == len(items):
            return ""
        if self.arguments.update or self.arguments.skip_existing:
            return "; to go on, run it again"
        since = resuming.last_change(self.read_by_all)
        for item in items[self._done :]:
            if any(map(item.reads, item.outputs)):
                return "; run it again"
            if resuming.is_up_to_date(item, since) and resuming.last_change(item.files) < started:
                return "; run it again, since --update would keep the outputs of an earlier run"
        return "; to go on, run it again with --update"

    @staticmethod
    def _failure(status: int) -> type[TcalcError]:
        """The kind of error that keeps this exit status."""
        return Refuted if status == 1 else TcalcError

    def _run_all(self, items: Sequence[Item], in_place: InPlace | None, tables: io.Outputs) -> int:
        shared = [number for number, output in enumerate(self.form.outputs) if output.is_shared]
        if not shared or self.arguments.shapes:
            self._run_items(items, in_place, tables)
            status = self.log.finish(len(items))
            if self.form.table and self.log.has_errors and not self.arguments.shapes:
                hint = "for the rows of the other items, print them: --format csv"
                raise self._failure(status)(f"{self.form.table}: not written, since it would have gaps", hint=hint)
            return status
        folders = {path: folder for item in items for path, folder in item.draft_folders.items()}
        with drafting(folders) as drafts, io.Outputs() as containers:
            if placed := collecting.with_sinks(self.job, items, self.form.outputs, containers, self.log.add_problem):
                self._run_items(placed, in_place, tables)
            status = self.log.finish(len(items))
            if self.log.has_errors:
                hint = "to copy the tensors that have no partner, add --keep FILE" if self.log.has_unpaired else ""
                path = io.split_key(self.form.outputs[shared[0]].text)[0]
                raise self._failure(status)(f"{path}: not written, since it would have gaps", hint=hint)
        if in_place:
            in_place.add_drafts(drafts)
        return status

    def _run_items(self, items: Sequence[Item], in_place: InPlace | None, tables: io.Outputs) -> None:
        arguments, log = self.arguments, self.log
        traced = printed = 0
        curves = None
        if arguments.plot is not None and not arguments.shapes:
            from tcalc.cli.batch.curves import Curves

            curves = Curves(arguments, self.job.request)
        table = None if arguments.shapes else self.form.table
        with (
            Bar(wanted=not arguments.quiet, items=len(items)) as bar,
            row_writer(table, tables, self.form.groups or self.form.names, items, arguments) as write_row,
        ):
            local = LocalRun(self.job, items, lambda share: bar.update((self._done + share) / len(items), self._done))
            with contextlib.closing(self._remote(items) or local.results()) as results:
                for item, result in zip(items, results, strict=True):
                    self._refuse_program(item, result)
                    if in_place:
                        in_place.add(item, result)
                    if curves and not result.problem:
                        curves.add(item, result.printed)
                    self._print(item, result, write_row)
                    if traced < _MOST_NANS_TRACED and (troubled := _holding_nan(result)):
                        traced += 1
                        for text in self._trace_nan(item, troubled):
                            log.notify(f"{item.label}: {text}")
                    self._done, printed = self._done + 1, printed + len(result.printed)
                    bar.update(self._done / len(items), self._done)
        if curves and not log.has_errors:
            curves.draw()
        if self._done and (table or not (printed or arguments.shapes or log.has_errors)):
            flags = "--format" if table else "--precision --format"
            arguments.note_unused(flags, "when every result goes to a file", log.notify)
        if arguments.shapes and (self.form.outputs or self.form.table):
            log.notify("--shapes writes no files")

    def _refuse_program(self, item: Item, result: ItemResult) -> None:
        """What would go wrong for every item ends the batch."""
        if clash := result.printed.keys() & item.values.keys():
            raise TcalcError(f"{{{min(clash)}}} has the name of a result", hint="rename one of them")
        if not self._done and isinstance(result.problem, UnknownName):
            raise result.problem
        if self.form.table and not (result.printed or result.problem):
            hint = "name what the other file takes, as in -o out=FILE, and give the rest in a dict"
            raise TcalcError(f"every result goes to another file, so {self.form.table} has no columns", hint=hint)

    def _remote(self, items: Sequence[Item]) -> Generator[ItemResult] | None:
        """None also for fewer items than the cluster has threads: their tiles go there instead."""
        if not self.arguments.cluster or self.arguments.shapes or len(items) < 2 or items[0].sinks:
            return None
        from tcalc.batch.remote import remote_results
        from tcalc.engine.cluster.connection import cluster_at

        cluster = cluster_at(self.arguments.cluster, self.log.notify)
        return remote_results(cluster, self.job, items, self.form.outputs) if len(items) >= cluster.threads else None

    def _print(self, item: Item, result: ItemResult, write_row: RowWriter) -> None:
        for text in result.prints:
            self.log.print(text)
        self.log.add_notes(result.notes, item.sources.values())
        try:
            if result.problem:
                raise result.problem
            if result.printed:
                write_row(item.values, result.printed)
        except TcalcError as problem:
            self.log.add_problem(item, problem)
        if result.refuted:
            self.log.refuted = True
            print_refutation(f"{item.label}: {result.refuted}")

    def _trace_nan(self, item: Item, troubled: Sequence[str]) -> list[str]:
        """Nothing for an item whose input has gone meanwhile. One that replaces its input has not done so yet."""
        with contextlib.suppress(TcalcError, OSError):
            job = self.job.own_job(item)
            notes = fresh_notes()
            note_new_nan(job, troubled, self.arguments)
            return notes
        return []


def _holding_nan(result: ItemResult) -> list[str]:
    printed = [name for name, r in result.printed.items() if not isinstance(r, Declared) and holds_nan(r)]
    return [*printed, *result.written_nan]
