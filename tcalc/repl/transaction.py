"""One line as a transaction: it runs on a copy of the workspace, and its output is held until it has succeeded."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from tcalc import io
from tcalc.display.highlight import highlighted
from tcalc.display.page import Page
from tcalc.display.reports.tree import leaf_of, write_container, write_tree
from tcalc.display.tensors.grid import Grid
from tcalc.display.tensors.pretty import Pretty
from tcalc.dtypes import BARE_INT, DType
from tcalc.errors import Script, Span, TcalcError, printable
from tcalc.graph.node import Node
from tcalc.interpreter import Evaluated, Value
from tcalc.interpreter.values import Builtin, UserFunction, all_digits, describe, is_bare_tensor
from tcalc.job import holds_nan
from tcalc.ops.sparse.tensor import Sparse
from tcalc.repl.materialize import readable
from tcalc.repl.state import Workspace
from tcalc.session import Result, Session, as_result
from tcalc.storage import Store, Tensor
from tcalc.syntax import Syntax

_MOST_ITEMS = 12


class Note(NamedTuple):
    text: str


class Prose(NamedTuple):
    """Lines that may be broken between words."""

    text: str


class Data(NamedTuple):
    """A result for one of the formats that programs read."""

    name: str
    tensor: Tensor

    @property
    def has_nan(self) -> bool:
        return holds_nan(self.tensor)


class Screen(NamedTuple):
    width: int
    colored: bool
    """With colours enough for a scale."""
    pretty: bool
    """Otherwise results are `Data`."""


Output = RenderableType | Note | Prose | Data | Grid


class Transaction:
    """`work` is a draft. Nothing is printed before the line has succeeded."""

    def __init__(self, work: Workspace, run_file: Callable[[Transaction, str], None], screen: Screen) -> None:
        self.work = work
        self.screen = screen
        self.output: list[Output] = []
        self.quits = False
        self.is_paged = False
        """Whether the output goes to a pager if it is taller than the terminal."""
        self.run_file = run_file
        self.open_files: list[str] = []
        """The scripts that are being run, innermost last."""

    @property
    def session(self) -> Session:
        return self.work.session

    def say(self, output: Output) -> None:
        self.output.append(output)

    def remark(self, text: str) -> None:
        self.say(Text(printable(text), "faint"))

    def confirm(self, text: str) -> None:
        """A program that reads the results has no use for this."""
        if self.screen.pretty:
            self.remark(text)

    def note(self, text: str) -> None:
        self.say(Note(text))

    def run(self, source: Span) -> Evaluated | None:
        """Runs statements for good, and gives the last."""
        statements = self.session.run(*source)
        self.work.record(textwrap.dedent(source.text).strip())
        assigned = {each.syntax.value: each for each in statements if each.syntax.kind == "assignment"}
        self.work.definitions = self.work.definitions | assigned
        try:
            self.work.settle()
        except TcalcError as error:
            error.locate(statements[-1].span if statements else None)
            raise
        return statements[-1] if statements else None

    def try_out(self, source: Span) -> tuple[Session, list[Evaluated]]:
        """Interprets a command's expression, by default `ans`, in a session of its own."""
        session = self.session.fork()
        session.printer = session.printer._replace(write=lambda text: None)
        if not source.text and session.scope.last_result is None:
            raise TcalcError("there is no result yet", hint="add an expression")
        return session, session.run(*source) or session.run(Script("ans"))

    def show_statement(self, statement: Evaluated) -> None:
        if (printout := self.session.printout) and printout.is_prose:
            self.session.flush()
            return
        self.session.printout = None
        name, parts = _labels(statement.syntax, statement.span)
        has_answer = not (statement.value is None or isinstance(statement.value, UserFunction))
        value = self.session.scope.answer() if has_answer else statement.value
        if isinstance(value, io.Container) and value.changes and statement.syntax.kind in ("binding", "update"):
            key = list(value.changes)[-1]
            name, value = f"{name or 'ans'}[{key!r}]", value.changes[key]
        if isinstance(value, dict) and self.screen.pretty and len(value) > _MOST_ITEMS and _holds_tensors(value):
            self.show_value(name, value)
            return
        if isinstance(value, dict):
            value, parts = tuple(value.values()), [f"{name or 'ans'}[{key!r}]" for key in value]
        elif isinstance(value, list) and not all(isinstance(item, Node) and not item.shape for item in value):
            value, parts = tuple(value), []
        elif not isinstance(value, tuple) or _is_shape(value):
            if value is not None:
                self.show_value(name, value)
            return
        if len(parts) != len(value):
            suffixes = [f".{field}" for field in getattr(value, "_fields", ())] or [
                f"[{at}]" for at in range(len(value))
            ]
            parts = [f"{name or 'ans'}{suffix}" for suffix in suffixes]
        for position, (part, item) in enumerate(zip(parts, value, strict=True)):
            if self.screen.pretty and position == _MOST_ITEMS and statement.syntax.kind != "tuple":
                self.remark(f"and {len(value) - position:,} more")
                break
            label = part if self.screen.pretty else f"out_{position}"
            # The pairs of `zip` and `items`, for example.
            is_opened = isinstance(item, tuple) and not _is_shape(item) and len(item) <= _MOST_ITEMS
            for at, inner in enumerate(item if is_opened else [item]):
                self.show_value(f"{label}[{at}]" if is_opened else label, inner)

    def show_value(self, name: str, value: Value) -> None:
        if isinstance(value, Node | Sparse | list | range):
            result = as_result(value)
            self.say(view := self.view(self.session, name, result, "bare" if is_bare_tensor(result) else ""))
            if view.has_nan:
                self.blame(self.session, {name or "out": result})
        elif isinstance(value, io.Container) or (isinstance(value, dict) and _holds_tensors(value)):
            self.say(page := Page(self.screen.width if self.screen.pretty else None))
            if isinstance(value, dict):
                write_tree(page, name, {str(key): leaf_of(tensor) for key, tensor in value.items()})
            else:
                write_container(page, name, value)
        else:
            self.say(words_for(value))

    def view(self, session: Session, name: str, result: Result, remark: str = "") -> Pretty | Data:
        tensor = readable(session, result) if (whole := all_digits(result)) is None else whole
        if self.screen.pretty:
            return Pretty(name, tensor, self.work.precision, remark=remark, threads=session.settings.thread_count)
        return Data(name, _loaded(session, tensor))

    def blame(self, session: Session, results: Mapping[str, Result]) -> None:
        """Says where a NaN in the results came from, unless an input held it."""
        from tcalc.display.reports.why import nan_note

        if note := nan_note(session, results):
            self.note(note)


def _labels(statement: Syntax, span: Span) -> tuple[str, list[str]]:
    """The name of a statement's value, if it has one, and the source of each item of a tuple."""
    if statement.kind in ("assignment", "name", "append"):
        return statement.value[0] if statement.kind == "append" else statement.value, []
    shown = statement.value[0] if statement.kind == "binding" else statement
    shown = statement.children[0] if statement.kind == "update" else shown
    while shown is not statement and shown.kind == "subscript":
        shown = shown.children[0]
    items = shown.children if shown.kind == "tuple" else ()
    parts = [" ".join(span.script.text[item.start : item.end].split()).lstrip("*") for item in items]
    return shown.value if shown.kind == "name" else "", parts


def _loaded(session: Session, tensor: Store | Tensor) -> Tensor:
    from tcalc.engine.plan.memory import require_memory

    if not isinstance(tensor, Store):
        return tensor
    require_memory(0 if tensor.in_memory else tensor.nbytes, session.settings.memory)
    return tensor.load()


def _holds_tensors(entries: Mapping[Value, Value]) -> bool:
    return all(isinstance(value, Node | Sparse) for value in entries.values())


def _is_shape(value: tuple[Value, ...]) -> bool:
    return all(isinstance(x, Node) and x.dtype is BARE_INT and not x.args and not x.shape for x in value)


def words_for(value: Value) -> Text:
    """A value that is no tensor."""
    match value:
        case UserFunction() if value.body.kind == "block":
            first = value.body.children[0]
            about = (
                first.value.strip().split("\n")[0] if first.kind == "literal" and isinstance(first.value, str) else ""
            )
            return highlighted(f"def {value.usage}") + Text.assemble((printable(f"  {about}".rstrip()), "faint"))
        case UserFunction():
            body = " ".join(value.script.text[value.body.start : value.body.end].split())
            return highlighted(f"{value.usage} = {body}")
        case Builtin():
            return highlighted(value.function.usage) + Text.assemble((f"  {value.function.summary}", "faint"))
        case DType():
            return Text(str(value), "dtype")
        case str():
            return Text(printable(f'"{value}"'), "string")
        case tuple() if _is_shape(value):
            return Text(str(tuple(item.exact.item() for item in value)), "shape")
    return Text(printable(describe(value)))
