"""Watching a value for rare trouble without holding it up.

`checks.checked` makes a value wait for its verdict, which takes a pass of its own over large data. Here the verdict is
one more result of the same pass, and no result of a run that fails is ever used.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from tcalc.errors import TcalcError
from tcalc.graph.kinds import Composite
from tcalc.graph.node import Node
from tcalc.ops.checks import CHECKED, RAISE_IF, verdict_on
from tcalc.ops.variables import handing_on


class Watch(NamedTuple):
    value: Node
    verdict: Node
    """Computing it raises if the value is not to be used."""


class NeedsCare(TcalcError):
    """A quick formula has met values that only its careful twin gets right."""


_watches: ContextVar[list[Watch] | None] = ContextVar("watches", default=None)
_is_guarding: ContextVar[bool] = ContextVar("is_guarding", default=True)


@contextlib.contextmanager
def collecting() -> Iterator[list[Watch]]:
    """Lowering inside leaves the verdicts to the caller. Elsewhere guarded values wait, and formulas are careful."""
    watches: list[Watch] = []
    token = _watches.set(watches)
    try:
        yield watches
    finally:
        _watches.reset(token)


@contextlib.contextmanager
def machine_arithmetic() -> Iterator[None]:
    """What is built inside has no guards, so it wraps and casts as a kernel does."""
    token = _is_guarding.set(False)
    try:
        yield
    finally:
        _is_guarding.reset(token)


def _expand_guard(x: Node, wrong: Node, **params: str) -> Node:
    if (watches := _watches.get()) is None:
        return CHECKED.node([x, wrong], x.shape, x.dtype, **params)
    watches.append(Watch(x, verdict_on(wrong, RAISE_IF, **params)))
    return x


GUARD = handing_on("guard", expand=_expand_guard)


def guarded(x: Node, wrong: Node, message: str, hint: str = "") -> Node:
    """`x`, and an error for the run that computes it if any element of `wrong` is true."""
    return GUARD.node([x, wrong], x.shape, x.dtype, message=message, hint=hint) if _is_guarding.get() else x


def with_fallback(name: str, doubt: Callable[..., Node], careful: Callable[..., Node], **rules: Any) -> Composite:
    """An op that hands on its first operand, the value of a quick formula. Both rules get all operands and params.

    If any element of `doubt` is true, the run starts again with `careful`, which must agree wherever both are right.
    """

    def expand(quick: Node, *operands: Node, **params: Any) -> Node:
        if (watches := _watches.get()) is None or not quick.shape:
            return careful(quick, *operands, **params)
        wrong = doubt(quick, *operands, **params)
        verdict = verdict_on(wrong, RAISE_IF, message=f"{name} needs care", hint="", error=NeedsCare)
        watches.append(Watch(quick, verdict))
        return quick

    return handing_on(name, expand=expand, **rules)
