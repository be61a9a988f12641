"""`tcalc PROGRAM x=raw/{id}.npy ...`: from patterns to items, checked before anything is written."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Mapping, Sequence

from tcalc import io
from tcalc.batch import collecting
from tcalc.batch.inputs import Opener, add_note, fresh_notes
from tcalc.batch.item import BatchJob
from tcalc.batch.pairing import Item, names_of, pair, refuse_clashes, spelled, taken_as_input, with_outputs
from tcalc.cli.batch.log import BatchLog
from tcalc.cli.batch.running import BatchRun
from tcalc.cli.evaluate import evaluate, open_session
from tcalc.cli.options import Arguments
from tcalc.cli.output import chosen_format
from tcalc.display.progress import Bar
from tcalc.display.reports.batch import Rows
from tcalc.errors import TcalcError
from tcalc.interpreter import Value
from tcalc.io.journal import require_finished
from tcalc.io.outputs import refuse_scripts
from tcalc.io.patterns import OutputPattern, Pattern, is_pattern, names_in
from tcalc.job import CommandSession, Request, open_kept
from tcalc.syntax import parse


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
        for folder in {os.path.dirname(path) for item in items for path, _ in item.sources.values()}:
            require_finished(folder)
        if not (arguments.stack or arguments.dry_run):
            for name, text in inputs.items():
                if name not in patterns and io.is_path(text):
                    files.open_shared(*io.split_key(text))
        if arguments.keep and not arguments.stack:
            request = request._replace(kept=open_kept(session, arguments.keep, [output.text for output in outputs]))
    log.add_notes(notes, ())
    if any(output.is_shared for output in outputs):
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
    else:
        return BatchRun(BatchJob(session, request, inputs, files), outputs, names, arguments, log).run(items)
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
    """What `load` may read, as far as the text tells."""
    source = "\n".join([*(script.text for script in request.scripts), *inputs.values()])
    quoted = re.findall(r"""(?="([^"\n]*)"|'([^'\n]*)')""", source)
    return list(filter(os.path.isfile, {io.at_home(io.split_key("".join(texts))[0]) for texts in quoted}))


def _without_existing(items: Sequence[Item], log: BatchLog) -> list[Item]:
    if item := next((item for item in items if item.outputs and all(map(item.reads, item.outputs))), None):
        message = f"--skip-existing cannot tell whether {item.label} is done, since it replaces its own input"
        raise TcalcError(message, hint="write to another folder")
    left = [item for item in items if item.problem or not all(map(_exists, item.outputs))]
    if len(left) < len(items):
        log.notify(f"skipping {len(items) - len(left):,} of {len(items):,} items, whose outputs exist")
    return left


def _exists(output: str) -> bool:
    path, key = io.split_output(output)
    with contextlib.suppress(TcalcError):  # Running the item will report it.
        return os.path.isfile(path) and (key is None or key.lstrip("/") in io.keys_of(path))
    return False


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
        members: dict[str, list[tuple[str, io.Opened]]] = {}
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
