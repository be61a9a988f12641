"""The commands :load and :save."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping

from tcalc import io
from tcalc.display.plots import export
from tcalc.errors import FileError, Script, Span, TcalcError, plural, printable
from tcalc.graph.node import Node
from tcalc.interpreter import Value
from tcalc.interpreter.scope import ANSWER_NAMES, RESERVED
from tcalc.interpreter.values import from_stored, frozen
from tcalc.io.binary import is_same_file
from tcalc.io.container import listing
from tcalc.io.natural_sort import natural_key
from tcalc.io.paths import RAW_KEY
from tcalc.job import save_results
from tcalc.job.results import by_distinct_keys, entries_of
from tcalc.job.writing import note_unkept, takes_keys
from tcalc.ops.sparse.tensor import Sparse
from tcalc.repl.commands.variables import known_names, list_variables
from tcalc.repl.lines import unquoted
from tcalc.repl.transaction import Transaction
from tcalc.session import as_result
from tcalc.syntax import KEYWORDS, parse

_SCRIPT_SUFFIX = ".tc"
_MOST_LISTED = 20
_SAVED_UNASKED = (Node, Sparse, io.Container | dict)
"""Without names, `:save` takes the variables of the first of these kinds that there are."""
_FILE_FIRST = re.compile(r"""(?:"([^"]*)"|'([^']*)'|(.*?\.\w+(?::\S+)?(?=\s|$)|\S+))(.*)""", re.DOTALL)


def load(transaction: Transaction, argument: Span) -> None:
    path, key = io.split_key(io.at_home(unquoted(argument.text.strip())))
    before = dict(transaction.work.names)
    if path == "-":
        raise TcalcError("stdin holds the lines to run, so :load needs a file")
    if path.lower().endswith(_SCRIPT_SUFFIX):
        transaction.run_file(transaction, path)
    else:
        _load_tensors(transaction, path, key)
    transaction.work.settle()
    if not transaction.screen.pretty:
        return
    new = [name for name, value in transaction.work.names.items() if before.get(name) is not value]
    if new:
        list_variables(transaction, new[:_MOST_LISTED])
    if len(new) > _MOST_LISTED:
        transaction.remark(f"and {len(new) - _MOST_LISTED:,} more, which :vars lists")
    if replaced := [name for name in new if name in before]:
        transaction.remark(f"this replaced {listing(replaced)}")


def _load_tensors(transaction: Transaction, path: str, key: str | None) -> None:
    session = transaction.session
    found = io.open_file(path, session.notify) if key is None else io.open_tensor(path, key, session.notify)
    if not isinstance(found, io.Container):
        session.opened.append((path, key))
        name = _as_name(os.path.basename(io.without_suffix(path)) if key is None or RAW_KEY.fullmatch(key) else key, ())
        transaction.work.bind_stored(name, from_stored(found), path, key)
        return
    keys = sorted(found.keys(), key=natural_key)
    if not keys:
        raise FileError(path, "it holds no tensors")
    if found.skipped:
        session.notify(printable(found.note_on_skipped()))
    taken = set(keys)
    session.opened.append((path, None))
    for key in keys:
        taken.add(name := _as_name(key, taken))
        try:
            transaction.work.bind_stored(name, from_stored(found.get(key)), path, key)
        except FileError as error:
            session.notify(f"left out {printable(error.message)}")


def _as_name(key: str, taken: Collection[str]) -> str:
    """`layer.0.weight` becomes `layer_0_weight`."""
    name = "".join(
        character if f"_{character}".isidentifier() and re.match(r"\w", character) else "_" for character in key
    )
    name = name if name.isidentifier() else f"_{name}"
    while name in (*RESERVED, *KEYWORDS, "_") or (name != key and name in taken):
        name += "_"
    return name


def save(transaction: Transaction, argument: Span) -> None:
    parts = _FILE_FIRST.match(argument.text)
    assert parts
    path = io.at_home(parts[1] or parts[2] or parts[3] or "")
    names = known_names(parts[4], [*transaction.work.names, *ANSWER_NAMES])
    file, key = io.split_output(path)
    if io.output_exists(path):
        transaction.note(f"this replaced what was in {printable(path)}")
    if path.lower().endswith(_SCRIPT_SUFFIX):
        if names:
            raise TcalcError("a script holds all the lines, so it takes no names")
        _save_script(transaction, path)
        return
    # A .png can also hold a tensor, which must then be named.
    if (
        path.lower().endswith(export.SUFFIXES)
        and not names
        and (transaction.work.figure or not io.has_known_suffix(path))
    ):
        if transaction.work.figure is None:
            raise TcalcError("there is no plot to save yet", hint="draw one with :plot or :hist")
        export.save_figure(transaction.work.figure, path)
        transaction.confirm(f"saved the plot to {path}")
        return
    if not io.has_known_suffix(file):
        raise FileError(
            path, "its suffix names no format", hint=f"end it in one of {', '.join(io.WRITTEN_SUFFIXES)}, .tc"
        )
    if not names:
        names = _savable(transaction) if key is None and io.is_container_output(path) else ["ans"]
    _save_values(transaction, path, {name: frozen(transaction.session.scope.lookup(name)) for name in names})
    transaction.confirm(f"saved {listing(names)} to {path}")


def _save_values(transaction: Transaction, path: str, values: Mapping[str, Value]) -> None:
    """A dict or a container gives its own keys. Of the first container, what was not assigned is copied as it is."""
    session = transaction.session
    kept = next((value for value in values.values() if isinstance(value, io.Container) and takes_keys(path)), None)
    entries: list[tuple[str, Value]] = []
    for name, value in values.items():
        if kept and value is kept:
            note_unkept(session, value, [path])
            entries += [(key, value.changes.get(key)) for key in value.keys()]  # noqa: SIM118
        else:
            entries += entries_of(value).items() if isinstance(value, dict | io.Container) else [(name, value)]
    results = {key: as_result(value) for key, value in by_distinct_keys(entries).items() if value is not None}
    if not (results or kept):
        raise TcalcError("there are no tensors to save")
    transaction.blame(session, results)
    save_results(session, path, results, kept=kept)
    for name, value in values.items():
        if kept and value is kept and name in transaction.work.names and is_same_file(value.path, path):
            session.bind(name, io.open_file(path, session.notify))  # The old one can no longer be read.


def _savable(transaction: Transaction) -> list[str]:
    variables = transaction.work.names
    by_kind = ([n for n, value in variables.items() if isinstance(value, kind)] for kind in _SAVED_UNASKED)
    if not (names := next(filter(None, by_kind), [])):
        raise TcalcError("there are no variables to save", hint="to save the last result, add ans")
    if others := [name for name in variables if name not in names]:
        has_keys = all(isinstance(variables[name], dict | io.Container) for name in others)
        why = "to save its keys, name it" if has_keys else "a container holds only dense tensors, and a .tc script all"
        transaction.note(f"left out {listing(others)}: {why}")
    return names


def _save_script(transaction: Transaction, path: str) -> None:
    session, lines = transaction.session, list(transaction.work.script)
    if not lines:
        raise TcalcError("there are no lines to save yet")
    if session.draws:
        lines.insert(0, f"# --seed {session.seed} gives the same random numbers")
    if _ends_in_definition(lines[-1]) and session.scope.last_result is not None:
        lines.append("ans")
    data = "".join(f"{line}\n" for line in lines).encode(errors="replace")
    with io.Outputs() as outputs:
        outputs.add_bytes(path, data)
    count = len(transaction.work.script)
    transaction.confirm(f"saved {count:,} {plural('line', count)} to {path}")


def _ends_in_definition(source: str) -> bool:
    """A script's result is its last statement, and a function is none."""
    return not source.startswith(":") and any(last.kind == "definition" for last in parse(Script(source))[-1:])
