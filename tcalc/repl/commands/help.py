"""The command :help."""

from __future__ import annotations

import itertools
import re
import textwrap

from rich.text import Text

from tcalc.display.formula import formula_of
from tcalc.display.highlight import highlighted
from tcalc.display.tensors.pretty import Pretty
from tcalc.errors import Script, Span, TcalcError, shorten, suggest
from tcalc.graph.node import Node
from tcalc.interpreter.values import UserFunction
from tcalc.ops.registry import FUNCTIONS, OPERATOR_FUNCTIONS, Function
from tcalc.repl.commands.dispatch import find_command
from tcalc.repl.commands.registry import COMMANDS
from tcalc.repl.state import Workspace
from tcalc.repl.turn import Turn, words_for
from tcalc.session import Session

_TOUR = {
    "x = [[1, 2], [3, 4]]": "NumPy's syntax; ^ is a power; a final ; hides the result",
    "f(a) = sum(tanh(a)^2)": "a function of your own",
    "grad(f(x), x)": "a gradient, for any name and to any order",
    "ans * 2": "ans and _ are the last result",
}
_LONGEST_DERIVATIVE = 6
_ELEMENT_BY_ELEMENT = ("arithmetic", "exponential", "trigonometric", "activations", "special", "complex", "logic")


def help_(turn: Turn, argument: Span) -> None:
    word = re.sub(r"^(np|numpy)\.((linalg|fft|random)\.)?|\(\)?$", "", argument.text)
    function = FUNCTIONS.get(word) or OPERATOR_FUNCTIONS.get(word) or OPERATOR_FUNCTIONS.get(f"unary {word}")
    command = COMMANDS.get(f":{word}")
    if not word:
        _overview(turn)
    elif isinstance(own := turn.work.names.get(word), UserFunction):
        turn.say(words_for(own))
    elif function:
        _describe(turn, function)
    elif command or word.startswith(":"):
        command = command or find_command(word)
        _say_rows(turn, [(Text(command.usage, "command"), command.summary)])
    elif word in turn.work.names:
        turn.show_value(word, turn.work.names[word])
    else:
        hint = suggest(word, [*FUNCTIONS, *COMMANDS]) or ":help lists them all"
        raise TcalcError(f"there is no function or command {shorten(word)}", hint=hint)


def _say_rows(turn: Turn, rows: list[tuple[Text, str]]) -> None:
    margin = max(len(left) for left, _ in rows) + 2 * any(left for left, _ in rows)
    for left, right in rows:
        for number, line in enumerate(textwrap.wrap(right, max(turn.screen.width - margin - 2, 20))):
            lead = Text() if number else left
            turn.say(Text.assemble("  ", lead, " " * (margin - len(lead)), line))


def _overview(turn: Turn) -> None:
    families: dict[str, list[str]] = {}
    for function in dict.fromkeys(FUNCTIONS.values()):
        families.setdefault(function.family, []).append(function.name)
    sections = {
        "Functions": [(Text(family, "faint"), " ".join(names)) for family, names in sorted(families.items())],
        "Lines": [(highlighted(source), about) for source, about in _TOUR.items()],
        "Commands": [(Text(command.usage, "command"), command.summary) for command in COMMANDS.values()],
    }
    for heading, rows in sections.items():
        turn.say(Text(heading, "heading"))
        _say_rows(turn, rows)


def _describe(turn: Turn, function: Function) -> None:
    turn.say(highlighted(function.usage))
    also = f" Also called {', '.join(function.aliases)}." if function.aliases else ""
    _say_rows(turn, [(Text(), function.summary + also)])
    turn.say(Text("Example", "heading"))
    turn.say(Text("  ") + highlighted(function.example))
    if function.family != "files":
        example = Turn(Workspace(_fresh_session(turn)), turn.run_file, turn.screen._replace(pretty=True))
        if step := example.run(Span(Script(function.example), 0, len(function.example))):
            example.show_step(step)
        for output in example.output:
            if isinstance(output, Pretty | Text):
                for line in output.lines(turn.screen.width - 2) if isinstance(output, Pretty) else [output]:
                    turn.say(Text("  ") + line)
    if derivatives := _derivatives(turn, function):
        turn.say(Text("Derivative", "heading"))
        for line in derivatives:
            turn.say(Text("  ") + line)


def _fresh_session(turn: Turn) -> Session:
    return Session(turn.session.settings._replace(engine="numpy", jit="never", cluster=None), lambda note: None, seed=0)


def _derivatives(turn: Turn, function: Function) -> list[Text]:
    """For operands that are numbers if the function works element by element, or else vectors, or else matrices."""
    parameters = function.signature.parameters.values()
    required = [each for each in parameters if each.default is each.empty or each.annotation == "Node | None"]
    if function.family in ("derivatives", "creation", "files", "casts") or not required:
        return []
    tensors = [each.name for each in required if each.annotation in ("Node", "Operand", "Node | None")]
    numbers = itertools.cycle("10")
    call = f"{function.name}({', '.join(each.name if each.name in tensors else next(numbers) for each in required)})"
    is_local = function.family in _ELEMENT_BY_ELEMENT and "axis" not in function.signature.parameters
    takes_matrices = re.search("matri|axes", function.summary) and function.name != "outer"
    for shape in [()] if is_local else [(3, 3), (3,)] if takes_matrices else [(3,), (3, 3)]:
        session = _fresh_session(turn)
        try:
            session.run(Script("; ".join(f"{name} = ones({shape})" for name in tensors)))
            value = session.value_of(Script(call))
            if not isinstance(value, Node) or not value.dtype.is_inexact:
                return []
            upstream = ", dy" if value.shape else ""
            session.run(Script(f"dy = ones({value.shape})"))
            targets = [name for name in tensors if name != "condition"]
            lines = [line for name in targets for line in _derivative(session, f"grad({call}, {name}{upstream})")]
        except TcalcError:
            continue
        if not is_local and lines:
            lines.append(Text(f"with {' and '.join(tensors)} of shape {shape}", "faint"))
        return lines
    return []


def _derivative(session: Session, source: str) -> list[Text]:
    *shared, result = formula_of(session.value_of(Script(source)), session.scope.names)
    if len(shared) >= _LONGEST_DERIVATIVE:
        return [highlighted(f":formula {source}") + Text.assemble((f"  shows its {len(shared) + 1} lines", "faint"))]
    return [*map(highlighted, shared), highlighted(f"{source} = {result}")]
