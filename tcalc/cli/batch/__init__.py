"""`tcalc PROGRAM x=raw/{id}.npy ...`: from patterns to items, checked before anything is written."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from tcalc import io
from tcalc.batch import collecting, resuming
from tcalc.batch.in_place import COMPUTED_LOAD, mentions_load
from tcalc.batch.inputs import Opener, add_note, fresh_notes
from tcalc.batch.item import BatchJob, Given
from tcalc.batch.pairing import Item, group_of, grouped, pair, refuse_clashes, refuse_inputs, spelled, with_outputs
from tcalc.cli.batch.form import Form, form_of
from tcalc.cli.batch.log import BatchLog
from tcalc.cli.batch.running import BatchRun
from tcalc.cli.evaluate import evaluate, open_session
from tcalc.cli.options import Arguments
from tcalc.cli.output import chosen_format
from tcalc.display.progress import Bar
from tcalc.display.reports.batch import Rows
from tcalc.errors import TcalcError, plural
from tcalc.interpreter import Value
from tcalc.io.journal import require_finished
from tcalc.io.outputs import refuse_scripts
from tcalc.io.patterns import FILE, KEY, STEM
from tcalc.io.reading import is_one_container
from tcalc.job import CommandSession, Request, open_kept


def run_batch(
    arguments: Arguments, request: Request, inputs: Mapping[str, str], lists: Mapping[str, Sequence[str]]
) -> int:
    """The inputs that are among the `lists` stand for those files."""
    form = form_of(arguments, request, inputs, lists)
    request = form.request._replace(stores_only_floats=form.has_container)
    session = open_session(arguments, {}, add_note)
    files, log = Opener(session), BatchLog(arguments)
    shared = [text for name, text in inputs.items() if name not in form.patterns]
    notes = fresh_notes()
    with Bar(wanted=not arguments.quiet):
        items = pair(form.patterns, files.keys_of)
        for folder in {os.path.dirname(path) for item in items for path, _ in item.sources.values()}:
            require_finished(folder)
        for text in () if form.is_one_stack or arguments.dry_run else filter(io.is_path, shared):
            files.open_shared(*io.split_key(text))
        if arguments.keep and not form.is_one_stack:
            request = request._replace(kept=open_kept(session, arguments.keep, [each.text for each in form.outputs]))
    log.add_notes(notes, ())
    if form.has_container:
        items = collecting.without_kept(items, arguments.keep) if arguments.keep else items
        if not items:
            raise TcalcError(f"no tensor of {arguments.keep} has a partner, so there is nothing to compute")
        items = items if form.groups else collecting.in_stored_order(items, files.keys_of)
    read_by_all = _files_in(shared, request)
    items = _placed(items, form, read_by_all, session.scripts)
    read_by_all += [*session.scripts, *filter(None, [arguments.keep])]
    # All items count, so that a resumed batch compiles what the first run did, and gives the same bits.
    session.settings = session.settings._replace(runs=len(items))
    job = BatchJob(session, request, inputs, files, form.reading)
    record = resuming.StackRecord(items, [output.text for output in form.outputs])
    if arguments.skip_existing or arguments.update:
        items = _left_to_do(job, items, read_by_all, record, log, updates=arguments.update)

    if arguments.dry_run:
        listed = [member._replace(outputs=item.outputs) for item in items for member in item.members or [item]]
        _show_pairing(listed, form.names, arguments, log)
        return log.finish(len(listed))
    try:
        if form.is_one_stack:
            _note_pooling(form, log)
            return evaluate(arguments, request, partial(_bind_stack, job, items[0], log)) if items else 0
        return BatchRun(job, form, read_by_all, arguments, log).run(items)
    finally:
        record.save()


def _note_pooling(form: Form, log: BatchLog) -> None:
    """Beside a glob, a name that pairs nothing and that nothing reads was most likely meant to make groups."""
    idle = [name for name in form.names if name not in (FILE, STEM, KEY, *form.reading.variables)]
    if idle and FILE in form.names and len(form.patterns) == 1:
        log.notify(f"all values of {idle[0]} are in one stack; to keep them apart, add -o 'rows.csv:{{{idle[0]}}}'")


def _files_in(inputs: Sequence[str], request: Request) -> list[str]:
    """Those that the inputs name and that `load` may read, as far as the text tells."""
    source = "\n".join([*(script.text for script in request.scripts), *inputs])
    quoted = map("".join, re.findall(r"""(?="([^"\n]*)"|'([^'\n]*)')""", source))
    paths = {io.at_home(io.split_key(text)[0]) for text in (*inputs, *quoted)}
    named = {io.split_key(text)[0] for text in inputs if io.is_path(text)}
    return [path for path in paths if path in named or os.path.isfile(path) or is_one_container(path)]


def _placed(items: Sequence[Item], form: Form, read_by_all: Sequence[str], scripts: Sequence[str]) -> list[Item]:
    """What is to be run, each with its outputs, of which none may take the place of something that is still needed."""
    if form.is_one_stack:
        # What may be dropped of a container whose keys are stacked is decided as for any other input.
        for output in form.outputs if any(pattern.spans_files for pattern in form.patterns.values()) else ():
            refuse_inputs(output.text, items, form.patterns.values())
        return with_outputs([group_of({}, items)._replace(problem=None)], form.outputs, form.names)
    if form.table:
        refuse_inputs(form.table, items, form.patterns.values(), read_by_all)
        refuse_scripts(form.table, scripts)
    placed = with_outputs(grouped(items, form.groups) if form.groups else items, form.outputs, form.names)
    for item in placed if scripts else ():
        for path in item.outputs:
            refuse_scripts(path, scripts)
    refuse_clashes(placed, form.patterns.values(), form.outputs, read_by_all)
    return placed


def _left_to_do(
    job: BatchJob,
    items: Sequence[Item],
    read_by_all: Sequence[str],
    record: resuming.StackRecord,
    log: BatchLog,
    *,
    updates: bool,
) -> list[Item]:
    """Where it `updates`, outputs must not only exist, but be newer than what they are made from."""
    flag, state = ("--update", "are up to date") if updates else ("--skip-existing", "exist")
    if item := next((item for item in items if item.outputs and all(map(item.reads, item.outputs))), None):
        message = f"{flag} cannot tell whether {item.label or 'the stack'} is done, since it replaces its own input"
        raise TcalcError(message, hint="write to another folder")
    if not updates:
        left = [item for item in items if not resuming.has_outputs(item)]
    elif mentions_load(job, COMPUTED_LOAD):
        hint = "give them as an input, such as 'm=mask/{id}.npy'"
        raise TcalcError("--update cannot tell which files the program loads", hint=hint)
    else:
        since = resuming.last_change(read_by_all)
        left = [item for item in items if not (resuming.is_up_to_date(item, since) and record.has_same_members(item))]
    if skipped := len(items) - len(left):
        log.notify(f"skipping {skipped:,} of {len(items):,} {plural('item', len(items))}, whose outputs {state}")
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


def _bind_stack(job: BatchJob, stack: Item, log: BatchLog, session: CommandSession) -> Value:
    def members() -> Iterator[tuple[Item, Given]]:
        for item in stack.members:
            notes = fresh_notes()
            try:
                yield item, job.open(item)
            except TcalcError as problem:
                log.add_problem(item, problem)
            log.add_notes(notes, item.sources.values())
        if log.finish(len(stack.members)):
            raise TcalcError("nothing was computed, since a stack with gaps would give another result")

    session.opened += stack.sources.values()
    return job.stacked(stack, members()).bind(session, job.inputs)
