"""`tcalc PROGRAM x=raw/{id}.npy ...`"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Generator, Mapping, Sequence

from tcalc import io
from tcalc.batch import collecting
from tcalc.batch.inputs import Opener, add_note, fresh_notes
from tcalc.batch.item import BatchJob, ItemResult
from tcalc.batch.local import LocalRun
from tcalc.batch.pairing import Item, names_of, pair, refuse_clashes, spelled, taken_as_input, with_outputs
from tcalc.cli.batch.log import BatchLog
from tcalc.cli.evaluate import evaluate, open_session
from tcalc.cli.explain import note_new_nan
from tcalc.cli.options import Arguments
from tcalc.cli.output import chosen_format, notifier, print_refutation
from tcalc.display.progress import Bar
from tcalc.display.reports.batch import Rows
from tcalc.errors import FileError, TcalcError
from tcalc.interpreter import Value
from tcalc.io.outputs import refuse_scripts
from tcalc.io.patterns import OutputPattern, Pattern, is_pattern, names_in
from tcalc.job import CommandSession, Opened, Printed, Request, holds_nan, open_kept
from tcalc.storage import Declared
from tcalc.syntax import parse

_MOST_NANS_TRACED = 3


def has_patterns(request: Request, inputs: Mapping[str, str]) -> bool:
    return any(map(is_pattern, inputs.values())) or any(names_in(path) for _, path in request.outputs)


def run_batch(arguments: Arguments, request: Request, inputs: Mapping[str, str]) -> int:
    patterns = {name: Pattern(text) for name, text in inputs.items() if is_pattern(text)}
    outputs = [OutputPattern(path) for _, path in request.outputs]
    names = names_of(patterns.values())
    with_outputs([], outputs, names)
    _refuse_unused(arguments, outputs)
    for script in request.scripts:
        parse(script)

    session = open_session(arguments, {}, add_note)
    files, log = Opener(session), BatchLog(arguments)
    notes = fresh_notes()
    with Bar(wanted=not arguments.quiet):
        items = pair(patterns, files.keys_of)
        if not (arguments.stack or arguments.dry_run):
            for name, text in inputs.items():
                if name not in patterns and io.is_path(text):
                    files.open_shared(*io.split_key(text))
        if arguments.keep and not arguments.stack:
            request = request._replace(kept=open_kept(session, arguments.keep, [output.text for output in outputs]))
    log.add_notes(notes, ())
    if is_shared := any(output.is_shared for output in outputs):
        request = request._replace(stores_only_floats=True)
        items = collecting.without_kept(items, arguments.keep) if arguments.keep else items
        if not items:
            raise TcalcError(f"no tensor of {arguments.keep} has a partner, so there is nothing to compute")
        items = collecting.in_stored_order(items, files.keys_of)
    if arguments.stack:
        for output in outputs:
            for pattern in patterns.values():
                if pattern.names != names_in(pattern.key or "") and pattern.takes(os.path.realpath(output.text)):
                    raise taken_as_input(output.text, pattern)
    else:
        items = with_outputs(items, outputs, names)
        for item in items if session.scripts else ():
            for path in item.outputs:
                refuse_scripts(path, session.scripts)
        refuse_clashes(
            items, patterns.values(), outputs, [path for path, _ in files.shared] + _quoted_files(request, inputs)
        )
    # All items count, so that a resumed batch compiles what the first run did, and gives the same bits.
    session.settings = session.settings._replace(runs=len(items))
    if arguments.skip_existing:
        items = _without_existing(items, log)

    if arguments.dry_run:
        _show_pairing(items, names, arguments, log)
    elif arguments.stack:
        return _run_stacked(arguments, request, inputs, items, files, log)
    elif is_shared and not arguments.shapes:
        return _run_into_containers(BatchJob(session, request, inputs, files), items, outputs, names, arguments, log)
    else:
        _run_items(BatchJob(session, request, inputs, files), items, outputs, names, arguments, log)
    return log.finish(len(items))


def _refuse_unused(arguments: Arguments, outputs: Sequence[OutputPattern]) -> None:
    if arguments.stack:
        arguments.refuse("--skip-existing", "with --stack")
        for output in outputs:
            if output.names:
                raise TcalcError(f"--stack gives one result, so -o {output.text} cannot have a pattern")
    else:
        arguments.refuse("--explain --why", "for a whole batch: give it one item, or add --stack")
    if any(output.is_shared for output in outputs):
        arguments.refuse("--skip-existing", "for a batch into one container, which is written whole or not at all")
    if not outputs:
        arguments.refuse("--skip-existing", "without -o")


def _quoted_files(request: Request, inputs: Mapping[str, str]) -> list[str]:
    """All that `load` could read, since the language cannot compute a string."""
    source = "\n".join([*(script.text for script in request.scripts), *inputs.values()])
    quoted = re.findall(r"""(?="([^"\n]*)"|'([^'\n]*)')""", source)
    return list(filter(os.path.isfile, {io.at_home(io.split_key("".join(texts))[0]) for texts in quoted}))


def _without_existing(items: Sequence[Item], log: BatchLog) -> list[Item]:
    if item := next((item for item in items if item.outputs and all(map(item.reads, item.outputs))), None):
        message = f"--skip-existing cannot tell whether {item.label} is done, since it replaces its own input"
        raise TcalcError(message, hint="write to another folder")
    left = [
        item
        for item in items
        if item.problem or not all(os.path.isfile(io.split_output(path)[0]) for path in item.outputs)
    ]
    if len(left) < len(items):
        log.notify(f"skipping {len(items) - len(left):,} of {len(items):,} items, whose outputs exist")
    return left


def _show_pairing(items: Sequence[Item], names: Sequence[str], arguments: Arguments, log: BatchLog) -> None:
    rows = Rows(chosen_format(arguments), names, [item.values for item in items])
    for item in items:
        if item.problem:
            log.add_problem(item, item.problem)
            continue
        cells: dict[str, str] = {}
        inputs = [(name.lstrip("-"), spelled(*source)) for name, source in item.sources.items()]
        for column, text in [*inputs, *(("output", path) for path in item.outputs)]:
            while column in cells or column in names:  # as with x={x}.npy, or a second -o
                column += "_"
            cells[column] = text
        sys.stdout.write(rows.text(item.values, cells))


def _run_stacked(
    arguments: Arguments,
    request: Request,
    inputs: Mapping[str, str],
    items: Sequence[Item],
    files: Opener,
    log: BatchLog,
) -> int:
    from tcalc.batch.stack import stacked

    def bind(session: CommandSession) -> Value:
        members: dict[str, list[tuple[str, Opened]]] = {}
        for item in items:
            notes = fresh_notes()
            try:
                if item.problem:
                    raise item.problem
                for name, source in item.sources.items():
                    members.setdefault(name, []).append((spelled(*source), files.open(*source)))
                    session.opened.append(source)
            except TcalcError as problem:
                log.add_problem(item, problem)
            log.add_notes(notes, item.sources.values())
        if log.finish(len(items)):
            raise TcalcError("nothing was computed, since a stack with gaps would give another result")
        stacks = {name: stacked(members[name], session.settings, shapes_only=arguments.shapes) for name in members}
        return session.bind_all(inputs, stacks)

    return evaluate(arguments, request, bind)


def _run_into_containers(
    batch: BatchJob,
    items: Sequence[Item],
    outputs: Sequence[OutputPattern],
    names: Sequence[str],
    arguments: Arguments,
    log: BatchLog,
) -> int:
    sources = [source for item in items for source in item.sources.values()]
    with io.Outputs([*sources, *batch.files.shared]) as containers:
        if placed := collecting.with_sinks(batch, items, outputs, containers, log.add_problem):
            _run_items(batch, placed, outputs, names, arguments, log)
        if (status := log.finish(len(items))) == 2:
            shared = next(output.text for output in outputs if output.is_shared)
            hint = "to copy the tensors that have no partner, add --keep FILE" if log.has_unpaired else ""
            raise FileError(io.split_key(shared)[0], "not written, since it would have gaps", hint=hint)
    return status


def _run_items(
    batch: BatchJob,
    items: Sequence[Item],
    outputs: Sequence[OutputPattern],
    names: Sequence[str],
    arguments: Arguments,
    log: BatchLog,
) -> None:
    rows = Rows(chosen_format(arguments), names, [item.values for item in items], arguments.precision)
    done = traced = printed = 0
    curves = None
    if arguments.plot is not None and not arguments.shapes:
        from tcalc.cli.batch.curves import Curves

        curves = Curves(arguments, batch.request)
    with Bar(wanted=not arguments.quiet, items=len(items)) as bar:
        local = LocalRun(batch, items, lambda share: bar.update((done + share) / len(items), done))
        with contextlib.closing(_remote(batch, items, outputs, arguments) or local.results()) as results:
            for item, result in zip(items, results, strict=True):
                if clash := result.printed.keys() & item.values.keys():
                    raise TcalcError(f"{{{min(clash)}}} has the name of a result", hint="rename it in the pattern")
                if curves and not result.problem:
                    curves.add(item, result.printed)
                _print_item(item, result, rows, log)
                if traced < _MOST_NANS_TRACED and (troubled := _holding_nan(result)):
                    traced += 1
                    for text in _trace_nan(batch, item, troubled, arguments):
                        log.notify(f"{item.label}: {text}")
                done, printed = done + 1, printed + len(result.printed)
                bar.update(done / len(items), done)
    if curves and not log.has_errors:
        curves.draw()
    if done and not (printed or arguments.shapes or log.has_errors):
        arguments.note_unused("--precision --format", "when every result goes to a file", log.notify)
    if arguments.shapes and outputs:
        log.notify("--shapes writes no files")


def _holding_nan(result: ItemResult) -> dict[str, Printed]:
    return {name: r for name, r in result.printed.items() if not isinstance(r, Declared) and holds_nan(r)}


def _trace_nan(batch: BatchJob, item: Item, troubled: Mapping[str, Printed], arguments: Arguments) -> list[str]:
    """Nothing for an item that has replaced its input, or whose input has gone meanwhile."""
    with contextlib.suppress(TcalcError, OSError):
        if not any(map(item.reads, item.outputs)):
            job = batch.own_job(item)
            notes = fresh_notes()
            note_new_nan(job, troubled, arguments)
            return notes
    return []


def _remote(
    batch: BatchJob, items: Sequence[Item], outputs: Sequence[OutputPattern], arguments: Arguments
) -> Generator[ItemResult] | None:
    """None also for fewer items than the cluster has threads: their tiles go there instead."""
    if not arguments.cluster or arguments.shapes or len(items) < 2 or items[0].sinks:
        return None
    from tcalc.batch.remote import remote_results
    from tcalc.engine.cluster.connection import cluster_at

    cluster = cluster_at(arguments.cluster, notifier(arguments))
    return remote_results(cluster, batch, items, outputs) if len(items) >= cluster.threads else None


def _print_item(item: Item, result: ItemResult, rows: Rows, log: BatchLog) -> None:
    for text in result.prints:
        log.print(text)
    log.add_notes(result.notes, item.sources.values())
    try:
        if result.problem:
            raise result.problem
        if result.printed:
            row = rows.text(item.values, result.printed)
            with Bar.out_of_the_way():
                sys.stdout.write(row)
    except TcalcError as problem:
        log.add_problem(item, problem)
    if result.refuted:
        log.refuted = True
        print_refutation(f"{item.label}: {result.refuted}")
