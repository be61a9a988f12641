"""Blocks, and the statements that neither assign nor loop."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tcalc.errors import Refuted, TcalcError, shorten
from tcalc.graph.node import Node
from tcalc.interpreter.control import assignments
from tcalc.interpreter.expressions import is_true
from tcalc.interpreter.library.modules import imported
from tcalc.interpreter.library.text import formatted
from tcalc.interpreter.state import Evaluation, Frame, Run
from tcalc.interpreter.values import frozen
from tcalc.libraries.mutable import Mutable
from tcalc.ops.pointwise.logic import holds
from tcalc.ops.sparse.tensor import Sparse
from tcalc.syntax import Syntax

_VALUELESS = {"for", "if", "with", "return", "break", "continue", "pass", "assert", "raise", "del", "import"}
KINDS = {*_VALUELESS, *assignments.HANDLERS}
"""Any other statement is an expression."""
_ANY_OR_ALL = "write any(...) or all(...), or choose for each element with where(condition, a, b)"
_WITHOUT_EFFECT = re.compile(r"\w+\.(errstate|printoptions)\(")


def tails(statement: Syntax) -> Iterator[Syntax]:
    """The statements that can be the last to run in this one."""
    if statement.kind not in ("for", "if", "with"):
        yield statement
    for block in statement.children if statement.kind in ("for", "if", "with") else ():
        if block.kind == "block" and block.children:
            yield from tails(block.children[-1])


def _block(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    for statement in syntax.children:
        if statement.kind in _VALUELESS:
            yield statement, frame
            if frame.leaving:
                return
            continue
        run.flush()
        value = yield assignments.as_list_update(statement, frame), frame
        assert run.finished
        is_effect = run.effect is statement
        if not frame.calls and not (is_effect and value is None):
            run.last_statement = run.finished
        is_unused = not is_effect and run.finished.syntax.kind not in KINDS and id(statement) not in run.results
        if is_unused and isinstance(value, Node | Mutable | Sparse | tuple | list):
            run.notes.discarded(statement, frame.span(statement), in_function=bool(frame.calls))


def _if(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    parts = iter(syntax.children)
    for part in parts:
        if part.kind == "block":
            return (yield part, frame)
        block = next(parts)
        if is_true(run, (yield part, frame), frame.span(part), _ANY_OR_ALL):
            return (yield block, frame)
    return None


def _with(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    context, block = syntax.children
    if _WITHOUT_EFFECT.match(frame.span(context).text):
        return (yield block, frame)
    mode = yield context, frame
    if getattr(mode, "_fields", ()) != ("inside", "afterwards"):
        raise TcalcError("`with` takes only torch.no_grad() and its kin, and np.errstate(...)", at=frame.span(context))
    run.scope.libraries.records = mode.inside
    try:
        return (yield block, frame)
    finally:
        run.scope.libraries.records = mode.afterwards


def _jump(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    if syntax.children:
        frame.returned = yield syntax.children[0], frame
    frame.leaving = "" if syntax.kind == "pass" else syntax.kind


def _assert(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    condition, *messages = syntax.children
    value = frozen((yield condition, frame))
    run.host.assertions += 1
    if isinstance(value, Node) and value.size == 1 and value.dtype.counts_as in "fc":
        value = holds(value)
    if not is_true(run, value, frame.span(condition), "write all(...)"):
        why = f": {formatted((yield messages[0], frame), '', run.host)}" if messages else ""
        raise Refuted(f"this assertion is false{shorten(why, 300)}", at=frame.span(condition))


def _raise(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    (raised,) = syntax.children
    message = (yield raised.children[1], frame) if raised.kind == "call" and len(raised.children) > 1 else None
    raise TcalcError(shorten(message, 300) if isinstance(message, str) and message else "the program raised an error")


def _del(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    yield from ()
    for name in syntax.children:
        if name.kind != "name" or name.value not in frame.scope.held:
            raise TcalcError("del takes the names of variables", at=frame.span(name))
        del frame.scope.held[name.value]


def _import(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    yield from ()
    if not run.scope.libraries.imported:
        from tcalc.interpreter.copying import open_containers

        open_containers(frame.scope)
    for name, path in syntax.value:
        value = imported(path, None if name == "*" else name)
        if name == "*":
            run.scope.starred = (path, *run.scope.starred)
        elif value is not None:
            frame.scope.assign(name, value)
        run.scope.libraries.imported |= {path.partition(".")[0]}


HANDLERS = {
    "block": _block,
    "if": _if,
    "with": _with,
    **dict.fromkeys(("return", "break", "continue", "pass"), _jump),
    "assert": _assert,
    "raise": _raise,
    "del": _del,
    "import": _import,
}
