"""Running the items of a batch, here or on a cluster, and printing a row for each."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple

from tcalc import io
from tcalc.batch import collecting
from tcalc.batch.in_place import InPlace
from tcalc.batch.inputs import fresh_notes
from tcalc.batch.item import BatchJob, ItemResult
from tcalc.batch.local import LocalRun
from tcalc.batch.pairing import Item
from tcalc.cli.batch.log import BatchLog
from tcalc.cli.explain import note_new_nan
from tcalc.cli.options import Arguments
from tcalc.cli.output import chosen_format, print_refutation
from tcalc.display.progress import Bar
from tcalc.display.reports.batch import Rows
from tcalc.errors import Refuted, TcalcError
from tcalc.io.outputs import drafting
from tcalc.io.patterns import OutputPattern
from tcalc.job import Printed, holds_nan
from tcalc.storage import Declared

_MOST_NANS_TRACED = 3


class BatchRun(NamedTuple):
    job: BatchJob
    outputs: Sequence[OutputPattern]
    names: Sequence[str]
    """Those in the patterns' braces."""
    arguments: Arguments
    log: BatchLog

    def run(self, items: Sequence[Item]) -> int:
        """Gives the exit status."""
        if self.arguments.shapes or not InPlace.may_apply(self.job, items):
            return self._run_all(items, None)
        with InPlace(self.job, items, self.log.notify) as in_place:
            status = self._run_all(in_place.items, in_place)
            in_place.finish(self._failure(status) if self.log.has_errors else None)
        return status

    @staticmethod
    def _failure(status: int) -> type[TcalcError]:
        """The kind of error that keeps this exit status."""
        return Refuted if status == 1 else TcalcError

    def _run_all(self, items: Sequence[Item], in_place: InPlace | None) -> int:
        shared = [number for number, output in enumerate(self.outputs) if output.is_shared]
        if not shared or self.arguments.shapes:
            self._run_items(items, in_place)
            return self.log.finish(len(items))
        folders = {path: folder for item in items for path, folder in item.draft_folders.items()}
        with drafting(folders) as drafts, io.Outputs() as containers:
            if placed := collecting.with_sinks(self.job, items, self.outputs, containers, self.log.add_problem):
                self._run_items(placed, in_place)
            status = self.log.finish(len(items))
            if self.log.has_errors:
                hint = "to copy the tensors that have no partner, add --keep FILE" if self.log.has_unpaired else ""
                path = io.split_key(self.outputs[shared[0]].text)[0]
                raise self._failure(status)(f"{path}: not written, since it would have gaps", hint=hint)
        if in_place:
            in_place.add_drafts(drafts)
        return status

    def _run_items(self, items: Sequence[Item], in_place: InPlace | None) -> None:
        arguments, log = self.arguments, self.log
        rows = Rows(chosen_format(arguments), self.names, [item.values for item in items], arguments.precision)
        done = traced = printed = 0
        curves = None
        if arguments.plot is not None and not arguments.shapes:
            from tcalc.cli.batch.curves import Curves

            curves = Curves(arguments, self.job.request)
        with Bar(wanted=not arguments.quiet, items=len(items)) as bar:
            local = LocalRun(self.job, items, lambda share: bar.update((done + share) / len(items), done))
            with contextlib.closing(self._remote(items) or local.results()) as results:
                for item, result in zip(items, results, strict=True):
                    if clash := result.printed.keys() & item.values.keys():
                        raise TcalcError(f"{{{min(clash)}}} has the name of a result", hint="rename it in the pattern")
                    if in_place:
                        in_place.add(item, result)
                    if curves and not result.problem:
                        curves.add(item, result.printed)
                    self._print(item, result, rows)
                    if traced < _MOST_NANS_TRACED and (troubled := _holding_nan(result)):
                        traced += 1
                        for text in self._trace_nan(item, troubled):
                            log.notify(f"{item.label}: {text}")
                    done, printed = done + 1, printed + len(result.printed)
                    bar.update(done / len(items), done)
        if curves and not log.has_errors:
            curves.draw()
        if done and not (printed or arguments.shapes or log.has_errors):
            arguments.note_unused("--precision --format", "when every result goes to a file", log.notify)
        if arguments.shapes and self.outputs:
            log.notify("--shapes writes no files")

    def _remote(self, items: Sequence[Item]) -> Generator[ItemResult] | None:
        """None also for fewer items than the cluster has threads: their tiles go there instead."""
        if not self.arguments.cluster or self.arguments.shapes or len(items) < 2 or items[0].sinks:
            return None
        from tcalc.batch.remote import remote_results
        from tcalc.engine.cluster.connection import cluster_at

        cluster = cluster_at(self.arguments.cluster, self.log.notify)
        return remote_results(cluster, self.job, items, self.outputs) if len(items) >= cluster.threads else None

    def _print(self, item: Item, result: ItemResult, rows: Rows) -> None:
        for text in result.prints:
            self.log.print(text)
        self.log.add_notes(result.notes, item.sources.values())
        try:
            if result.problem:
                raise result.problem
            if result.printed:
                row = rows.text(item.values, result.printed)
                with Bar.out_of_the_way():
                    sys.stdout.write(row)
        except TcalcError as problem:
            self.log.add_problem(item, problem)
        if result.refuted:
            self.log.refuted = True
            print_refutation(f"{item.label}: {result.refuted}")

    def _trace_nan(self, item: Item, troubled: Mapping[str, Printed]) -> list[str]:
        """Nothing for an item that has replaced its input, or whose input has gone meanwhile."""
        with contextlib.suppress(TcalcError, OSError):
            if not any(map(item.reads, item.outputs)):
                job = self.job.own_job(item)
                notes = fresh_notes()
                note_new_nan(job, troubled, self.arguments)
                return notes
        return []


def _holding_nan(result: ItemResult) -> dict[str, Printed]:
    return {name: r for name, r in result.printed.items() if not isinstance(r, Declared) and holds_nan(r)}
