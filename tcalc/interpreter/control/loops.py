"""`for` loops and comprehensions. They are unrolled: each pass adds to the graph."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.errors import TcalcError
from tcalc.graph.node import Origin, originating
from tcalc.interpreter import sequences
from tcalc.interpreter.control.assignments import bind
from tcalc.interpreter.expressions import is_true
from tcalc.interpreter.iterators import require_current
from tcalc.interpreter.scope import LocalScope
from tcalc.interpreter.state import Evaluation, Frame, Run
from tcalc.interpreter.values import Value
from tcalc.syntax import Syntax


def _items(value: Value, source: Syntax, frame: Frame) -> Sequence[Value]:
    try:
        return sequences.items_of(value, frame.scope.libraries)
    except TcalcError as error:
        error.locate(frame.span(source))
        raise


def _require_current(items: Sequence[Value], source: Syntax, frame: Frame) -> None:
    """Once, after the loop, since it takes as long as a pass over all that a generator read."""
    try:
        require_current(items)
    except TcalcError as error:
        error.locate(frame.span(source))
        raise


def _item(items: Sequence[Value], position: int, target: Syntax, frame: Frame) -> Value:
    with originating(Origin(frame.span(target), "subscript")):
        return items[position]


def _for(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    from tcalc.interpreter.control.truncation import Truncation

    source, body = syntax.children
    value = yield source, frame
    items = _items(value, source, frame)
    truncation = Truncation(run, syntax, frame, value, len(items))
    can_leave, position = _can_leave(body), 0
    with run.budget.looping(len(items)):
        while position < len(items):
            run.budget.count_passes()
            yield from bind(run, syntax.value, _item(items, position, syntax.value, frame), frame)
            yield body, frame
            if frame.leaving == "return":
                break
            leaving, frame.leaving, position = frame.leaving, "", position + 1
            if leaving == "break":
                break
            position += truncation.after_pass(position)
            growth = 1 if can_leave or truncation.has_stepped else len(items) / position
            run.budget.check_memory(run.scope.held, growth)
    _require_current(items, source, frame)


def _can_leave(block: Syntax) -> bool:
    """Whether passes can differ so much that the first do not tell what all will cost."""
    return any(
        part.kind in ("if", "break", "return") or (part.kind in ("for", "block") and _can_leave(part))
        for part in block.children
    )


def _comprehension(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    return (yield from _collected(run, syntax, frame, (yield syntax.children[1].children[0], frame)))


def _generator(run: Run, syntax: Syntax, frame: Frame) -> Evaluation:
    from tcalc.interpreter.premises import Premise

    item, first, *others = (comprehension := syntax.children[0]).children
    source, *conditions = first.children
    value = yield source, frame
    # Python evaluates the first source at once too, so its names may change.
    later = first._replace(children=(source._replace(kind="literal", children=()), *conditions))
    premise = Premise(frame.scope, [value], [comprehension._replace(children=(item, later, *others))])
    return premise.iterator((yield from _collected(run, comprehension, frame, value)))


def _collected(run: Run, syntax: Syntax, frame: Frame, outermost: Value) -> Evaluation:
    item, *clauses = syntax.children
    inner = Frame(frame.script, LocalScope(frame.scope, frame.scope), frame.calls)
    found: list[Value] = []

    def collect(level: int) -> Evaluation:
        source, *conditions = clauses[level].children
        items = _items((yield source, inner) if level else outermost, source, inner)
        is_last = level + 1 == len(clauses)
        with run.budget.looping(len(items)):
            for position in range(len(sequences.limited(items) if is_last and not conditions else items)):
                run.budget.count_passes()
                yield from bind(run, clauses[level].value, _item(items, position, clauses[level].value, inner), inner)
                for condition in conditions:
                    if not is_true(run, (yield condition, inner), inner.span(condition), "write any(...) or all(...)"):
                        break
                else:
                    if is_last:
                        found.append((yield item, inner))
                    else:
                        yield from collect(level + 1)
                    sequences.limited(found)
                run.budget.check_memory(run.scope.held, 1)
        _require_current(items, source, inner)

    with run.budget.holding(found):
        yield from collect(0)
    return sequences.built(found)


HANDLERS = {"for": _for, "comprehension": _comprehension, "generator": _generator}
