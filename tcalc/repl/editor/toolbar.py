"""What the toolbar says about a line while it is typed. Nothing here computes a value or reads a file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from tcalc import io
from tcalc.dtypes import Array
from tcalc.engine import Program, Settings
from tcalc.errors import Script, TcalcError, printable
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter import Value
from tcalc.interpreter.library.modules import ROOTS
from tcalc.interpreter.values import UserFunction, as_tensor, describe, dtype_text
from tcalc.ops.registry import FUNCTIONS
from tcalc.ops.sparse.tensor import Sparse
from tcalc.repl.commands.registry import COMMANDS
from tcalc.repl.interrupts import run_interruptibly
from tcalc.repl.lines import lines_of
from tcalc.repl.materialize import existing_store
from tcalc.session import Result, Session
from tcalc.syntax import COMMAND, Token, parse, tokens

Pieces = list[tuple[str, str]]
"""Text in the names of styles."""

_LONGEST = 4000
_PATIENCE = 0.15


class _NeedsData(Exception):
    pass


class _ShapesOnly(Session):
    """A copy of a session that knows only the values which are in memory already."""

    def __init__(self, session: Session) -> None:
        vars(self).update(vars(session.fork(quiet=True)))
        self.notes: list[str] = []
        names = self.scope.names
        for name, value in names.items():
            if isinstance(value, io.Container):
                names[name] = io.Container(value.path, dict.fromkeys(value.keys(), _refuse))

    def force(self, node: Node) -> Array:
        store = existing_store(self, node)
        if not store and all(part.dtype.bare and part.size < _LONGEST for part in ancestry([node])):
            return Program([node], Settings(jit="never"), self.notify).run()[0]  # type: ignore[return-value]
        return store.load() if store and store.in_memory and node.size < _LONGEST else _refuse()

    def notify(self, note: str) -> None:
        self.notes.append(note)

    def open(self, path: str, key: str | None) -> NoReturn:
        _refuse()

    def program(self, results: Sequence[Result]) -> NoReturn:
        _refuse()


def _refuse() -> NoReturn:
    raise _NeedsData


def type_of(text: str, session: Session) -> Pieces:
    """The dtype and shape that the text would give, or what is wrong with it. Nothing, if it is unfinished."""
    if len(text) > _LONGEST:
        return []
    text = text.partition(" --")[0] if text.startswith((":plot", ":hist")) else text  # less its flags
    try:
        return run_interruptibly(lambda: _type_of(Script(text), _ShapesOnly(session)), _PATIENCE)
    except _NeedsData:
        return [("faint", "the shape depends on data")]
    except Exception:
        return []  # too slow, or a fault that Enter will report: either way typing must go on


def _type_of(script: Script, session: _ShapesOnly) -> Pieces:
    value = None
    for line in lines_of(script):
        if line.has_block:
            return []
        if line.command and "EXPR" not in getattr(COMMANDS.get(line.command.text), "takes", ""):
            return []
        try:
            parse(*line.source)
        except TcalcError:
            return []
        try:
            statements = session.run(*line.source)
            value = statements[-1].value if statements else None
            value = as_tensor(value) if isinstance(value, list) else value
        except TcalcError as error:
            is_being_typed = error.message.startswith("unknown name") and error.spans[0].end == len(script.text)
            return [] if is_being_typed else [("warning", printable(error.message))]
    notes = [("warning", f"  {printable(note)}") for note in session.notes[:1]]
    return [] if value is None else [*_described(value), *notes]


def _described(value: Value) -> Pieces:
    if isinstance(value, Node | Sparse):
        return [("dtype", f"{dtype_text(value)} "), ("shape", str(value.shape))]
    return [("faint", printable(describe(value)))]


def signature_at(before: str, session: Session) -> Pieces:
    """The innermost call that is open at the end of the text, with the current argument marked; or the command."""
    calls: list[tuple[list[Token], list[Token]]] = []  # for each open bracket, the tokens before it and inside it
    level: list[Token] = []
    for token in tokens(before[-_LONGEST:]):
        if token.text in ("(", "["):
            calls.append(([*level[-3:], token], level))
            level = []
        elif token.text in (")", "]") and calls:
            level = [*calls.pop()[1], token]
        else:
            level.append(token)
    for lead, outer in reversed(calls):
        if lead[-1].text == "(" and len(lead) > 1 and (pieces := _signature(lead[:-1], level, session)):
            return pieces
        level = outer
    if (found := COMMAND.match(before)) and (command := COMMANDS.get(found[1])):
        return [("command", command.usage), ("faint", f"  {command.summary}")]
    return []


def _signature(lead: list[Token], inside: list[Token], session: Session) -> Pieces:
    words = ["", "", *(token.text for token in lead)]
    name, is_attribute = words[-1], words[-2] == "."
    own = None if is_attribute else session.scope.names.get(name)
    if isinstance(own, UserFunction):
        parameters, summary = own.parameter_texts, ""
    elif own is None and name in FUNCTIONS:
        function = FUNCTIONS[name]
        parameters = [str(each.replace(annotation=each.empty)) for each in function.signature.parameters.values()]
        summary = function.summary
    else:
        return []
    commas = [at for at, token in enumerate(inside) if token.text == ","]
    current = len(commas) + (is_attribute and words[-3] not in (*ROOTS, "linalg", "fft", "random", "special"))
    argument = [token.text for token in inside[commas[-1] + 1 if commas else 0 :]]
    if argument[1:2] == ["="]:
        current = next((at for at, text in enumerate(parameters) if text.partition("=")[0] == argument[0]), -1)
    pieces = [("function", name), ("", "(")]
    for at, parameter in enumerate(parameters):
        pieces += [("", ", " if at else ""), ("current" if at == current else "", parameter)]
    return [*pieces, ("", ")"), ("faint", f"  {summary}")]
