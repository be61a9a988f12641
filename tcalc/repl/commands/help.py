"""The command :help."""

from __future__ import annotations

import contextlib
import itertools
import re

from rich.text import Text

from tcalc.autodiff.reverse import gradients
from tcalc.display.formula import formula_of
from tcalc.display.highlight import highlighted
from tcalc.display.page import Page
from tcalc.display.table import write_labelled
from tcalc.display.tensors.pretty import Pretty
from tcalc.dtypes import Shape
from tcalc.errors import Script, Span, TcalcError, shorten, suggest
from tcalc.graph.kinds import ELEMENTS
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter.values import UserFunction
from tcalc.ops.registry import FUNCTIONS, OPERATOR_FUNCTIONS, Function
from tcalc.ops.variables import VARIABLE
from tcalc.repl.commands.dispatch import find_command
from tcalc.repl.commands.registry import COMMANDS
from tcalc.repl.state import Workspace
from tcalc.repl.transaction import Transaction, words_for
from tcalc.session import Session

_TOUR = {
    "x = [[1, 2], [3, 4]]": "NumPy's syntax; ^ is a power; a final ; hides the result",
    "f(a) = sum(tanh(a)^2)": "a function of your own",
    "grad(f(x), x)": "a gradient, for any name and to any order",
    "ans * 2": "ans and _ are the last result",
}
_MOST_LINES, _LONGEST_LINE = 6, 120


def help_(transaction: Transaction, argument: Span) -> None:
    word = re.sub(r"^(np|numpy)\.((linalg|fft|random)\.)?|\(\)?$", "", argument.text)
    function = FUNCTIONS.get(word) or OPERATOR_FUNCTIONS.get(word) or OPERATOR_FUNCTIONS.get(f"unary {word}")
    command = COMMANDS.get(f":{word}")
    if not word:
        _overview(transaction)
    elif isinstance(own := transaction.work.names.get(word), UserFunction):
        transaction.say(words_for(own))
    elif function:
        _describe(transaction, function)
    elif command or word.startswith(":"):
        command = command or find_command(word)
        _say_rows(transaction, [(Text(command.usage, "command"), command.summary)])
    elif word in transaction.work.names:
        transaction.show_value(word, transaction.work.names[word])
    else:
        hint = suggest(word, [*FUNCTIONS, *COMMANDS]) or ":help lists them all"
        raise TcalcError(f"there is no function or command {shorten(word)}", hint=hint)


def _say_rows(transaction: Transaction, rows: list[tuple[Text, str]]) -> None:
    write_labelled(page := Page(transaction.screen.width), rows)
    transaction.say(page)


def _overview(transaction: Transaction) -> None:
    families: dict[str, list[str]] = {}
    for function in dict.fromkeys(FUNCTIONS.values()):
        families.setdefault(function.family, []).append(function.name)
    sections = {
        "Functions": [(Text(family, "faint"), " ".join(names)) for family, names in sorted(families.items())],
        "Lines": [(highlighted(source), about) for source, about in _TOUR.items()],
        "Commands": [(Text(command.usage, "command"), command.summary) for command in COMMANDS.values()],
    }
    for heading, rows in sections.items():
        transaction.say(Text(heading, "heading"))
        _say_rows(transaction, rows)


def _describe(transaction: Transaction, function: Function) -> None:
    transaction.say(highlighted(function.usage))
    also = f" Also called {', '.join(function.aliases)}." if function.aliases else ""
    _say_rows(transaction, [(Text(), function.summary + also)])
    transaction.say(Text("Example", "heading"))
    transaction.say(Text("  ") + highlighted(function.example))
    if function.family != "files":
        example = Transaction(
            Workspace(_fresh_session(transaction)), transaction.run_file, transaction.screen._replace(pretty=True)
        )
        if statement := example.run(Span(Script(function.example), 0, len(function.example))):
            example.show_statement(statement)
        for output in example.output:
            if isinstance(output, Pretty | Text):
                for line in output.lines(transaction.screen.width - 2) if isinstance(output, Pretty) else [output]:
                    transaction.say(Text("  ") + line)
    if derivatives := _derivatives(transaction, function):
        transaction.say(Text("Derivative", "heading"))
        for line in derivatives:
            transaction.say(Text("  ") + line)


def _fresh_session(transaction: Transaction) -> Session:
    return Session(
        transaction.session.settings._replace(engine="numpy", jit="never", cluster=None), lambda note: None, seed=0
    )


def _derivatives(transaction: Transaction, function: Function) -> list[Text]:
    """For operands that are numbers if the function works element by element, or else vectors, or else matrices."""
    parameters = function.signature.parameters.values()
    required = [each for each in parameters if each.default is each.empty or each.annotation == "Node | None"]
    tensors = [each.name for each in required if each.annotation in ("Node", "Operand", "Node | None")]
    numbers = itertools.cycle("10")
    call = f"{function.name}({', '.join(each.name if each.name in tensors else next(numbers) for each in required)})"
    has_axis = "axis" in function.signature.parameters
    # Where vectors would do too, the example shows whether the function is meant for matrices.
    for shape in [(3, 3), (3,)] if "[[" in function.example and not has_axis else [(3,), (3, 3)]:
        with contextlib.suppress(TcalcError):
            session, value = _on_ones(transaction, call, tensors, shape)
            targets = [name for name in tensors if _reaches(value, session.scope.names[name])]
            nodes = ancestry([value], lambda node: node.op is not VARIABLE)
            is_local = not has_axis and all(node.op.over == ELEMENTS for node in nodes if node.args)
            if is_local := is_local and not (scalar := _on_ones(transaction, call, tensors, ()))[1].shape:
                session, value = scalar
            upstream = ", dy" if value.shape else ""
            lines = [line for name in targets for line in _derivative(session, f"grad({call}, {name}{upstream})")]
            if lines and not is_local:
                lines.append(Text(f"with {' and '.join(tensors)} of shape {shape}", "faint"))
            return lines
    return []


def _on_ones(transaction: Transaction, call: str, tensors: list[str], shape: Shape) -> tuple[Session, Node]:
    session = _fresh_session(transaction)
    value = session.value_of(Script("; ".join([*(f"{name} = ones({shape})" for name in tensors), call])))
    if not isinstance(value, Node):
        raise TcalcError("only a tensor has a derivative")
    session.run(Script(f"dy = ones({value.shape})"))
    return session, value


def _reaches(value: Node, target: Node) -> bool:
    return value.dtype.is_inexact and gradients(value, [target])[0] is not None


def _derivative(session: Session, source: str) -> list[Text]:
    *shared, result = formula_of(session.value_of(Script(source)), session.scope.names)
    if len(shared) >= _MOST_LINES or len(result) > _LONGEST_LINE:
        return [highlighted(f":formula {source}") + Text.assemble((f"  shows its {len(shared) + 1} lines", "faint"))]
    return [*map(highlighted, shared), highlighted(f"{source} = {result}")]
