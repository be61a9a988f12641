"""`tcalc PROGRAM x=raw/{id}.npy ...`: from patterns to items, checked before anything is written."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial

from tcalc import io
from tcalc.batch import collecting, resuming
from tcalc.batch.inputs import Opener, add_note, fresh_notes
from tcalc.batch.item import BatchJob, Reading
from tcalc.batch.pairing import (
    Item,
    group_of,
    grouped,
    names_of,
    pair,
    refuse_clashes,
    spelled,
    taken_as_input,
    with_outputs,
)
from tcalc.batch.variables import used_names
from tcalc.cli.batch.log import BatchLog
from tcalc.cli.batch.running import BatchRun
from tcalc.cli.evaluate import evaluate, open_session
from tcalc.cli.options import Arguments
from tcalc.cli.output import chosen_format
from tcalc.display.progress import Bar
from tcalc.display.reports.batch import Rows
from tcalc.errors import TcalcError, plural
from tcalc.interpreter import Value
from tcalc.io.binary import is_same_file
from tcalc.io.journal import require_finished
from tcalc.io.outputs import refuse_scripts
from tcalc.io.patterns import STEM, FileList, OutputPattern, Pattern, is_pattern, names_in
from tcalc.job import CommandSession, Request, open_kept

_RESUMING = "--skip-existing --update"


def run_batch(
    arguments: Arguments, request: Request, inputs: Mapping[str, str], lists: Mapping[str, Sequence[str]]
) -> int:
    """The inputs that are among the `lists` stand for those files."""
    patterns = _patterns(request, inputs, lists)
    names = names_of(patterns.values())
    with_outputs([], [OutputPattern(path) for _, path in request.outputs], names)
    stacks = arguments.stack or arguments.concat
    groups = [name for name in names if stacks and any(name in names_in(path) for _, path in request.outputs)]
    is_one_stack = stacks and not groups
    tables = [] if is_one_stack else [path for name, path in request.outputs if _takes_rows(name, path)]
    request = request._replace(outputs=[(name, path) for name, path in request.outputs if name or path not in tables])
    outputs = [OutputPattern(path) for _, path in request.outputs]
    _refuse_unused(arguments, outputs, tables, is_one_stack=is_one_stack)
    unstacked = [name for name, each in patterns.items() if {*each.names} <= {*groups} and {*each.names} != {*names}]
    reading = Reading(used_names(request, names, inputs), arguments.concat, unstacked)

    session = open_session(arguments, {}, add_note)
    files, log = Opener(session), BatchLog(arguments)
    shared = [io.split_key(text) for name, text in inputs.items() if name not in patterns and io.is_path(text)]
    notes = fresh_notes()
    with Bar(wanted=not arguments.quiet):
        items = pair(patterns, files.keys_of)
        for folder in {os.path.dirname(path) for item in items for path, _ in item.sources.values()}:
            require_finished(folder)
        for source in () if is_one_stack or arguments.dry_run else shared:
            files.open_shared(*source)
        if arguments.keep and not is_one_stack:
            request = request._replace(kept=open_kept(session, arguments.keep, [output.text for output in outputs]))
    log.add_notes(notes, ())
    if any(output.is_shared for output in outputs):
        request = request._replace(stores_only_floats=True)
        items = collecting.without_kept(items, arguments.keep) if arguments.keep else items
        if not items:
            raise TcalcError(f"no tensor of {arguments.keep} has a partner, so there is nothing to compute")
        items = items if stacks else collecting.in_stored_order(items, files.keys_of)
    read_by_all = [*(path for path, _ in shared), *_quoted_files(request, inputs)]
    _refuse_summing_up_into_inputs(
        [output.text for output in outputs] if is_one_stack else tables, items, patterns, read_by_all * bool(tables)
    )
    if is_one_stack:
        items = with_outputs([group_of({}, items)._replace(problem=None)], outputs, names)
    else:
        items = with_outputs(grouped(items, groups) if groups else items, outputs, names)
        for path in [*tables, *(path for item in items for path in item.outputs)] if session.scripts else ():
            refuse_scripts(path, session.scripts)
        refuse_clashes(items, patterns.values(), outputs, read_by_all)
    # All items count, so that a resumed batch compiles what the first run did, and gives the same bits.
    session.settings = session.settings._replace(runs=len(items))
    shared_change = resuming.last_change([*read_by_all, *session.scripts, *filter(None, [arguments.keep])])
    if arguments.skip_existing or arguments.update:
        items = _left_to_do(items, shared_change if arguments.update else None, log)

    job = BatchJob(session, request, inputs, files, reading)
    if arguments.dry_run:
        listed = [member._replace(outputs=item.outputs) for item in items for member in item.members or [item]]
        _show_pairing(listed, names, arguments, log)
        return log.finish(len(listed))
    if is_one_stack:
        return evaluate(arguments, request, partial(_bind_stack, job, items[0], log)) if items else 0
    return BatchRun(job, outputs, next(iter(tables), None), groups or names, shared_change, arguments, log).run(items)


def _patterns(request: Request, inputs: Mapping[str, str], lists: Mapping[str, Sequence[str]]) -> dict[str, Pattern]:
    texts = {name: text for name, text in inputs.items() if name in lists or is_pattern(text)}
    in_braces = [names_in(text) for text in (*texts.values(), *(path for _, path in request.outputs))]
    stem = any(STEM in names for names in in_braces) or bool(used_names(request, [STEM], inputs))
    return {
        name: FileList(lists[name], with_stem=stem) if name in lists else Pattern(text, with_stem=stem)
        for name, text in texts.items()
    }


def _takes_rows(name: str | None, path: str) -> bool:
    return name is None and io.is_table_path(path) and not names_in(path)


def _refuse_unused(
    arguments: Arguments, outputs: Sequence[OutputPattern], tables: Sequence[str], *, is_one_stack: bool
) -> None:
    if len(tables) > 1:
        raise TcalcError(f"the rows of a batch go to one table, and not to {' and '.join(tables)}")
    if arguments.stack:
        arguments.refuse("--concat", "with --stack")
    if arguments.update:
        arguments.refuse("--skip-existing", "with --update")
    if is_one_stack:
        arguments.refuse("--skip-existing", "with --stack")
    else:
        arguments.refuse("--explain --why", "for a whole batch: give it one item, or add --stack")
    if tables or any(output.is_shared for output in outputs):
        kind = "table" if tables else "container"
        arguments.refuse(_RESUMING, f"for a batch into one {kind}, which is written whole or not at all")
    if not outputs:
        arguments.refuse(_RESUMING, "without -o")
        arguments.refuse("--store --keep", "for the rows of a batch")


def _refuse_summing_up_into_inputs(
    paths: Sequence[str], items: Sequence[Item], patterns: Mapping[str, Pattern], shared: Sequence[str]
) -> None:
    """`paths` are made from all the items, so none may take the place of one."""
    for path in paths:
        for pattern in patterns.values():
            if pattern.spans_files and pattern.takes(os.path.realpath(path)):
                raise taken_as_input(path, pattern)
        if os.path.exists(path):
            sources = {source for item in items for source, _ in item.sources.values()}
            is_many = len(sources) > 1 or io.is_table_path(path)
            if any(is_same_file(source, path) for source in [*(sources if is_many else ()), *shared]):
                raise TcalcError(f"{path} is an input, and the result would replace it", hint="write to another file")


def _quoted_files(request: Request, inputs: Mapping[str, str]) -> list[str]:
    """What `load` may read, as far as the text tells."""
    source = "\n".join([*(script.text for script in request.scripts), *inputs.values()])
    quoted = re.findall(r"""(?="([^"\n]*)"|'([^'\n]*)')""", source)
    return list(filter(os.path.isfile, {io.at_home(io.split_key("".join(texts))[0]) for texts in quoted}))


def _left_to_do(items: Sequence[Item], shared_change: float | None, log: BatchLog) -> list[Item]:
    """With the time of the `shared_change`, outputs must also be newer than what they are made from."""
    flag, state = ("--skip-existing", "exist") if shared_change is None else ("--update", "are up to date")
    if item := next((item for item in items if item.outputs and all(map(item.reads, item.outputs))), None):
        message = f"{flag} cannot tell whether {item.label or 'the stack'} is done, since it replaces its own input"
        raise TcalcError(message, hint="write to another folder")
    is_done = resuming.has_outputs if shared_change is None else partial(resuming.is_up_to_date, since=shared_change)
    left = [item for item in items if not is_done(item)]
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
    members = []
    for item in stack.members:
        notes = fresh_notes()
        try:
            members.append(job.open(item))
        except TcalcError as problem:
            log.add_problem(item, problem)
        log.add_notes(notes, item.sources.values())
    if log.finish(len(stack.members)):
        raise TcalcError("nothing was computed, since a stack with gaps would give another result")
    session.opened += stack.sources.values()
    return job.stacked(stack, members).bind(session, job.inputs)
