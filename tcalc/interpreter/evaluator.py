"""The walk over the syntax tree.

The handler of a construct is a generator: it yields a child to have it evaluated, and is sent the value. A loop (a
trampoline) drives the generators, so that no program can overflow Python's stack.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from tcalc.errors import Script, Span, TcalcError
from tcalc.interpreter import calls, expressions
from tcalc.interpreter.control import assignments, loops, statements
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.library.missing import UnknownName
from tcalc.interpreter.scope import ANSWER_NAMES, Scope
from tcalc.interpreter.state import Evaluated, Evaluation, Frame, Run
from tcalc.interpreter.values import Builtin, Module, Value
from tcalc.libraries.mutable import Mutable
from tcalc.syntax import Syntax, tokens

_HANDLERS: dict[str, Callable[[Run, Syntax, Frame], Evaluation]] = {
    **expressions.HANDLERS,
    **calls.HANDLERS,
    **assignments.HANDLERS,
    **statements.HANDLERS,
    **loops.HANDLERS,
}


def run_statements(program: Sequence[Syntax], script: Script, scope: Scope, host: Host) -> Iterator[Evaluated]:
    """For each statement that has a value, the last statement that ran in it.

    A print that nothing follows comes last, as a statement whose value is a `Printout`.
    """
    run, frame = Run(scope, host, _drive), Frame(script, scope)
    for syntax, following in zip(program, [*program[1:], None], strict=False):
        if following is None or (syntax.kind not in statements.KINDS and _uses_answer(script, following)):
            run.results.update(map(id, statements.tails(syntax)))
        before = run.last_statement
        try:
            _drive(run, Syntax("block", None, (syntax,), syntax.start, syntax.end), frame)
        except TcalcError:
            with contextlib.suppress(TcalcError):
                run.flush()
            raise
        if (last := run.last_statement) and last is not before and not (last.value is None and run.printout):
            yield last
    if (last := run.last_statement) and last.value is None and (printout := run.printout):
        yield last._replace(value=printout._replace(is_nested=not any(last.syntax is each for each in program)))
    else:
        run.flush()


def _uses_answer(script: Script, statement: Syntax) -> bool:
    return any(token.text in ANSWER_NAMES for token in tokens(script.text, statement.start, statement.end))


def _drive(run: Run, syntax: Syntax, frame: Frame) -> Evaluated:
    stack: list[tuple[Evaluation, Syntax, Frame, list[Evaluated]]] = [
        (_HANDLERS[syntax.kind](run, syntax, frame), syntax, frame, [])
    ]
    value = None
    try:
        while True:
            evaluation, syntax, frame, children = stack[-1]
            try:
                child, inner = evaluation.send(value)
                run.budget.count_evaluation(in_function=bool(inner.calls))
            except StopIteration as finished:
                value = finished.value
                evaluated = run.finished = Evaluated(syntax, frame.span(syntax), value, children)
                stack.pop()
                if not stack:
                    return evaluated
                _, parent, _, siblings = stack[-1]
                if parent.kind in loops.HANDLERS:
                    siblings.clear()
                siblings.append(evaluated._replace(value=value.node) if type(value) is Mutable else evaluated)
            else:
                stack.append((_HANDLERS[child.kind](run, child, inner), child, inner, []))
                value = None
    except TcalcError as error:
        _locate(error, Evaluated(syntax, frame.span(syntax), None, children))
        if frame.calls and (outside := [at.span(call) for _, call, at, _ in stack if not at.calls]):
            _show_caller(error, outside[-1])
        raise
    finally:
        for evaluation, *_ in reversed(stack):
            evaluation.close()


def _locate(error: TcalcError, failed: Evaluated) -> None:
    """Turns the operands that an error names into places in the source."""
    syntax, whole, _, operands = failed
    member = syntax.children[0] if syntax.kind == "call" else syntax
    if member.kind == "attribute":
        # In a chain of methods, only the last is at fault.
        start = whole.script.text.rindex(member.value, member.children[0].end, member.end)
        is_known = member is not syntax and len(operands) == len(syntax.children) and not isinstance(error, UnknownName)
        whole = Span(whole.script, start, whole.end if is_known else start + len(member.value))
    if syntax.kind == "call" and operands and not _is_first_argument(operands[0].value, member):
        operands = operands[1:]
    elif syntax.kind == "subscript" and len(operands) == 2:
        owner, index = operands
        written_out = index.syntax.kind == "tuple"
        operands = [owner, *(index.children if written_out else [index] * max(error.operands, default=0))]
    error.locate(whole, {place: operand.span for place, operand in enumerate(operands)})


def _is_first_argument(value: Value, callee: Syntax) -> bool:
    """Whether the first thing that a call evaluated is the owner of a method, or a method that carries its owner."""
    if isinstance(value, Builtin):
        return value.owner is not None
    return callee.kind == "attribute" and not isinstance(value, Module)


def _show_caller(error: TcalcError, call: Span) -> None:
    """An error in the body of a function also quotes the line that called it."""
    first = error.spans[0]
    if first.script != call.script or "\n" in call.script.text[first.start : call.start]:
        error.spans.append(call)
