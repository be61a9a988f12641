"""`tcalc PROGRAM NAME=VALUE ...`, which is a script of REPL commands, a batch, or a single evaluation."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping, Sequence

from tcalc import io
from tcalc.cli.evaluate import cluster_connection, evaluate, program_and_bindings, script_paths
from tcalc.cli.options import (
    BATCH_OPTIONS,
    CHECK_OPTIONS,
    DIFF_OPTIONS,
    PLOT_OPTIONS,
    Arguments,
    bindings_of,
    output_of,
)
from tcalc.cli.output import chosen_format
from tcalc.cli.unnamed import is_file_name, name_for_files, name_for_pipe
from tcalc.errors import TcalcError
from tcalc.job import STDIN, UPSTREAM, Request


def run(arguments: Arguments) -> int:
    _refuse_unused(arguments)
    files = _take_files(arguments)
    scripts, bindings = program_and_bindings(arguments)
    if arguments.scripts or not arguments.plain:
        from tcalc.repl.lines import has_commands

        if any(map(has_commands, scripts)):
            from tcalc.cli.interactive import run_scripts

            return run_scripts(scripts, bindings | bindings_of(files), arguments)
    request = Request(
        scripts,
        arguments.grad,
        list(map(output_of, arguments.outputs)),
        arguments.asserts,
        stored_type=arguments.store,
        prints_masks=arguments.format is not None or chosen_format(arguments) == "pretty",
        watches_nan=not (arguments.why or arguments.quiet),
    )
    inputs = bindings if arguments.upstream is None else {**bindings, UPSTREAM: arguments.upstream}
    lists: dict[str, Sequence[str]] = {}
    if files:
        name = name_for_files(scripts, inputs, files[0])
        # With no suffix, it would be taken for an expression.
        first = files[0] if io.is_path(files[0]) or not os.path.isfile(files[0]) else f"./{files[0]}"
        inputs, lists = {name: first, **inputs}, {name: files} if _is_list(files, arguments) else {}
    elif not any(path in STDIN for path in script_paths(arguments)) and (piped := name_for_pipe(scripts, inputs)):
        inputs = {piped: "-", **inputs}
    with cluster_connection(arguments):
        return _route(arguments, request, inputs, lists)


def _take_files(arguments: Arguments) -> list[str]:
    """Removes the words after the program that name files."""
    start = 0 if arguments.scripts else 1
    files = list(filter(is_file_name, arguments.plain[start:]))
    arguments.plain[start:] = itertools.filterfalse(set(files).__contains__, arguments.plain[start:])
    return files


def _is_list(files: Sequence[str], arguments: Arguments) -> bool:
    """A shell's glob may match just one file. That is a batch only where rows, or its name, are asked for."""
    from tcalc.io.patterns import is_pattern, names_in

    if len(files) > 1:
        return True
    if is_pattern(files[0]):
        return os.path.lexists(files[0])  # Its braces are part of its name.
    if arguments.given & set(BATCH_OPTIONS.split()) or any(map(names_in, arguments.outputs)):
        return True
    return arguments.prints_data and not (arguments.explain or arguments.why or arguments.plot or files[0] == "-")


def _refuse_unused(arguments: Arguments) -> None:
    arguments.refuse(f"{CHECK_OPTIONS} {DIFF_OPTIONS}", "outside diff and check")
    if not arguments.outputs:
        arguments.refuse("--store --keep", "without -o")
    if json := next((path for path in arguments.outputs if re.fullmatch(r"[^:]*\.jsonl?", path)), None):
        raise TcalcError("-o writes no JSON", hint=f"print it, with --format json > {json}")
    if arguments.plot is None:
        arguments.refuse(PLOT_OPTIONS, "without --plot")
    if not arguments.grad:
        arguments.refuse("--upstream", "without --grad")
    if arguments.shapes:
        flags = "--assert --explain --why --plot --dry-run --skip-existing --update"
        arguments.refuse(flags, "with --shapes, which computes nothing")


def _route(arguments: Arguments, request: Request, inputs: dict[str, str], lists: Mapping[str, Sequence[str]]) -> int:
    if lists or any(character in text for text in [*inputs.values(), *arguments.outputs] for character in "{*?["):
        from tcalc.io.patterns import is_pattern, names_in

        if lists or any(map(is_pattern, inputs.values())) or any(map(names_in, arguments.outputs)):
            from tcalc.cli.batch import run_batch

            return run_batch(arguments, request, inputs, lists)
    arguments.refuse(BATCH_OPTIONS, "without a pattern, such as x='raw/*.npy'")
    return evaluate(arguments, request, lambda session: session.bind_all(inputs))
