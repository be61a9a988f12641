"""What the inputs and the outputs of a batch say about its form, before any file is looked at."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tcalc import io
from tcalc.batch.item import Reading
from tcalc.batch.pairing import names_of, with_outputs
from tcalc.batch.variables import used_names
from tcalc.cli.options import Arguments
from tcalc.errors import TcalcError
from tcalc.io.patterns import STEM, FileList, OutputPattern, Pattern, is_pattern, names_in
from tcalc.job import Request

_RESUMING = "--skip-existing --update"


class Form(NamedTuple):
    patterns: Mapping[str, Pattern]
    """By the name of the input."""
    names: Sequence[str]
    """Those of the patterns."""
    groups: Sequence[str]
    """The names whose values each get a stack."""
    is_one_stack: bool
    request: Request
    """Without the `table` among its outputs."""
    outputs: Sequence[OutputPattern]
    table: str | None
    """The file that takes the rows, in place of stdout."""
    reading: Reading

    @property
    def has_container(self) -> bool:
        return any(output.is_shared for output in self.outputs)


def form_of(
    arguments: Arguments, request: Request, inputs: Mapping[str, str], lists: Mapping[str, Sequence[str]]
) -> Form:
    """The inputs that are among the `lists` stand for those files."""
    texts = {name: text for name, text in inputs.items() if name in lists or is_pattern(text)}
    written = {name for _, path in request.outputs for name in names_in(path)}
    stem = STEM in {*written, *names_in(" ".join(texts.values())), *used_names(request, [STEM], inputs)}
    patterns = {
        name: FileList(lists[name], with_stem=stem) if name in lists else Pattern(text, with_stem=stem)
        for name, text in texts.items()
    }
    names, stacks = names_of(patterns.values()), arguments.stack or arguments.concat
    groups = [name for name in names if stacks and name in written]
    is_one_stack = stacks and not groups

    tables = [] if is_one_stack else [output for output in request.outputs if _takes_rows(*output)]
    if len(tables) > 1:
        raise TcalcError(f"the rows of a batch go to one table, and not to {tables[0][1]} and {tables[1][1]}")
    request = request._replace(outputs=[output for output in request.outputs if output not in tables])
    outputs = [OutputPattern(path) for _, path in request.outputs]
    with_outputs([], [*outputs, *(OutputPattern(path) for _, path in tables)], names)

    unstacked = [name for name, each in patterns.items() if {*each.names} <= {*groups} and {*each.names} != {*names}]
    reading = Reading(used_names(request, names, inputs), arguments.concat, unstacked)
    table = io.split_key(tables[0][1])[0] if tables else None
    form = Form(patterns, names, groups, is_one_stack, request, outputs, table, reading)
    _refuse_unused(arguments, form)
    return form


def _takes_rows(name: str | None, path: str) -> bool:
    """A key of names, as in `rows.csv:{label}`, asks for a row for each of their values."""
    file, key = io.split_key(path)
    return name is None and io.is_table_path(file) and not names_in(file) and (not key or bool(names_in(key)))


def _refuse_unused(arguments: Arguments, form: Form) -> None:
    if arguments.stack:
        arguments.refuse("--concat", "with --stack")
    if arguments.update:
        arguments.refuse("--skip-existing", "with --update")
    if form.is_one_stack:
        arguments.refuse("--skip-existing", "with --stack")
    else:
        arguments.refuse("--explain --why", "for a whole batch: give it one item, or add --stack")
    if form.table or form.has_container:
        kind = "table" if form.table else "container"
        arguments.refuse(_RESUMING, f"for a batch into one {kind}, which is written whole or not at all")
    if any(io.split_key(output.text)[1] for output in form.outputs):
        arguments.refuse("--update", "for an output with a key, since a file has one time for all its keys")
    if not form.outputs:
        arguments.refuse(_RESUMING, "without -o")
        arguments.refuse("--store --keep", "for the rows of a batch")
