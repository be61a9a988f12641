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
from tcalc.interpreter.library.attributes import attribute
from tcalc.interpreter.library.dispatch import pytorch
from tcalc.interpreter.library.modules import ROOTS
from tcalc.interpreter.library.python import BUILTINS
from tcalc.interpreter.values import Builtin, Module, UserFunction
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
    "softmax?": "the same as :help softmax",
}
_STATEMENTS = {
    "= += -= *= /=": (
        "x = zeros(3); a, b = 1, 2; x[1:] += a + b; x",
        "Binds a name. An assignment into a tensor binds its name to a new one, so gradients pass through it.",
    ),
    "def return lambda": (
        "def scaled(x, by=2):\n    return x * by\nscaled([1, 2])",
        "A function with defaults, keywords and local names. It cannot call itself. f(x) = x^2 is the short form.",
    ),
    "for break continue in while": (
        "w = 0\nfor i in range(50):\n    w -= 0.25 * grad((w - 3)^2, w)\nround(w, 6)",
        "Runs over a range, a tuple, a list or the first axis; so does a comprehension. There is no while.",
    ),
    "if elif else and or not": (
        "x = [1, -2]\nif any(x < 0):\n    x = abs(x)\nx",
        "A condition is a single value. To choose for each element, write where(condition, a, b).",
    ),
    "import from np numpy torch F": (
        "import torch\ntorch.tensor([1, 2, 3]).float().std()",
        "A tensor from np or torch behaves as there, with or without an import. After one, lists and sum are Python's.",
    ),
    "assert raise": ('x = [1, 2]\nassert all(x > 0), "not positive"\nlog2(x)', "Ends the program with an error."),
    "with": (
        "w = 3\nwith torch.no_grad():\n    c = w^2\ngrad(c * w, w)",
        "What is computed under torch.no_grad() is a constant to gradients. np.errstate changes nothing.",
    ),
}
"""By the words that ask for it: an example, and what it does."""
_TOPICS = {
    "broadcasting broadcast": (
        "column = [[10], [20]]\ncolumn + [1, 2, 3]",
        "Shapes are lined up from the right. An axis that is missing or has length 1 is repeated, and other lengths "
        "must agree: (2, 1) with (3,) gives (2, 3). x[:, None] turns a vector into a column.",
    ),
    "axis axes keepdims dim": (
        "x = [[1, 2], [3, 6]]\nx - mean(x, axis=1, keepdims=True)",
        "A reduction removes the axis that it is given. keepdims=True leaves it with length 1, so that it broadcasts.",
    ),
    "gradients backpropagation backprop autograd": (
        "b = [1, 2, 3]\ngrad(sum(([[10], [20]] + b)^2), b)",
        "grad(y, x) has the shape of x. The chain rule takes it back from y, one step at a time, and sums it over the "
        "places that x was broadcast to. :explain y shows it at each step, and :formula grad(y, x) as a formula.",
    ),
    "backward requires_grad": (
        "w = torch.tensor([1., 2], requires_grad=True)\n(w**2).sum().backward()\nw.grad",
        "As in PyTorch, y.backward() adds the gradient of y to the .grad of each tensor with requires_grad=True.",
    ),
    "dtypes dtype bare": (
        "float16([1, 2]) * 0.1",
        "A number as typed is bare: it takes the dtype of the tensor beside it, and alone it is computed as float64.",
    ),
}
_MOST_LINES, _LONGEST_LINE = 6, 120


def help_(transaction: Transaction, argument: Span) -> None:
    word = re.sub(r"\(\)?$", "", argument.text)
    function = OPERATOR_FUNCTIONS.get(word) or OPERATOR_FUNCTIONS.get(f"unary {word}") or _function_at(word)
    statement = next((about for words, about in (_STATEMENTS | _TOPICS).items() if word in words.split()), None)
    command = COMMANDS.get(f":{word}")
    transaction.is_paged = True
    if not word:
        _overview(transaction)
    elif isinstance(own := transaction.work.names.get(word), UserFunction):
        transaction.say(words_for(own))
    elif function and function.example:
        _describe(transaction, function)
    elif function and not statement:
        is_indexed = function.name.endswith("[]")
        transaction.say(highlighted(word + ("[...]" if is_indexed else function.usage.removeprefix(function.name))))
        _say_rows(transaction, [(Text(), function.summary or "It means what it means in its own library.")])
    elif statement:
        _say_rows(transaction, [(Text(), statement[1])])
        _show_example(transaction, statement[0])
    elif command or word.startswith(":"):
        command = command or find_command(word)
        _say_rows(transaction, [(Text(command.usage, "command"), command.summary)])
    elif word in transaction.work.names:
        transaction.show_value(word, transaction.work.names[word])
    else:
        hint = suggest(word, [*FUNCTIONS, *COMMANDS, *" ".join(_TOPICS).split()]) or ":help lists them all"
        raise TcalcError(f"there is no function, command or topic {shorten(word)}", hint=hint)


def _function_at(path: str) -> Function | None:
    """Such as `sum`, `len`, `np.block`, `F.nll_loss` or PyTorch's method `masked_fill`."""
    root, *names = path.split(".")
    if path in FUNCTIONS or not names:
        found = FUNCTIONS.get(path) or BUILTINS.get(path)
        return found or ((entry := pytorch().function(path) or pytorch().method(path)) and entry.function)
    value = Module(ROOTS[root]) if root in ROOTS else None
    for name in names:
        value = attribute(value, name, None) if isinstance(value, Module | Builtin) else None  # type: ignore[arg-type]
    return value.function if isinstance(value, Builtin) else None


def _say_rows(transaction: Transaction, rows: list[tuple[Text, str]]) -> None:
    write_labelled(page := Page(transaction.screen.width), rows)
    transaction.say(page)


def _overview(transaction: Transaction) -> None:
    families: dict[str, list[str]] = {}
    for function in dict.fromkeys(FUNCTIONS.values()):
        families.setdefault(function.family, []).append(function.name)
    sections = {
        "Lines": [(highlighted(source), about) for source, about in _TOUR.items()],
        "Commands": [(Text(command.usage, "command"), command.summary) for command in COMMANDS.values()],
        "Statements": [(Text(":help", "faint"), " ".join(words.split()[0] for words in _STATEMENTS))],
        "Topics": [(Text(":help", "faint"), " ".join(words.split()[0] for words in _TOPICS))],
        "Functions": [(Text(family, "faint"), " ".join(names)) for family, names in sorted(families.items())],
    }
    for heading, rows in sections.items():
        transaction.say(Text(heading, "heading"))
        _say_rows(transaction, rows)


def _describe(transaction: Transaction, function: Function) -> None:
    transaction.say(highlighted(function.usage))
    also = f" Also called {', '.join(function.aliases)}." if function.aliases else ""
    _say_rows(transaction, [(Text(), function.summary + also)])
    _show_example(transaction, function.example, runs=function.family != "files")
    if derivatives := _derivatives(transaction, function):
        transaction.say(Text("Derivative", "heading"))
        for line in derivatives:
            transaction.say(Text("  ") + line)


def _show_example(transaction: Transaction, source: str, *, runs: bool = True) -> None:
    transaction.say(Text("Example", "heading"))
    for row in source.split("\n"):
        transaction.say(Text("  ") + highlighted(row))
    if runs:
        example = Transaction(
            Workspace(_fresh_session(transaction)), transaction.run_file, transaction.screen._replace(pretty=True)
        )
        if statement := example.run(Span(Script(source), 0, len(source))):
            example.show_statement(statement)
        for output in example.output:
            if isinstance(output, Pretty | Text):
                for line in output.lines(transaction.screen.width - 2) if isinstance(output, Pretty) else [output]:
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
