"""Checks of arguments, and the errors and notes that only the data can reveal."""

from __future__ import annotations

from contextvars import ContextVar
from functools import partial
from typing import Any

from tcalc.dtypes import BOOL
from tcalc.errors import DTypeError, Notify, TcalcError, shorten
from tcalc.graph.kinds import WHOLE, Call, Library, Reduction
from tcalc.graph.node import Node
from tcalc.ops.pointwise.elementwise import WHERE, cast
from tcalc.ops.shape.views import reshape
from tcalc.ops.variables import handing_on

_MOST_ELEMENTS_TO_NOTE = 1 << 16

listener: ContextVar[Notify] = ContextVar("listener", default=lambda note: None)
"""Where notes go. A program sets it before it is lowered, and before it runs."""

# Its own reduction, since the reductions of the language are built on the casts that use this module.
_ANY = Reduction("any_wrong", "maximum", "$a > $b ? $a : $b", lambda dtype: False, selects=True)


def _raise_if(xp: Library, failed: Any, message: str, hint: str, error: type[TcalcError] = TcalcError) -> Any:
    if bool(failed):
        raise error(message, hint=hint)
    return failed


RAISE_IF = Call("raise_if", compute=_raise_if, over=WHOLE)


def verdict_on(wrong: Node, report: Call, **params: Any) -> Node:
    """One scalar, so that `wrong` can still stream."""
    found = _ANY.node([wrong], (1,) * wrong.ndim, BOOL, axes=tuple(range(wrong.ndim))) if wrong.size != 1 else wrong
    return report.node([reshape(found, ())], (), BOOL, **params)


def _after(report: Call, x: Node, wrong: Node, **params: str) -> Node:
    """`x`, once the verdict is in."""
    verdict, x = verdict_on(wrong, report, **params), cast(x, x.dtype.wide)
    return WHERE.node([verdict, cast(False, x.dtype), x], x.shape, x.dtype)


CHECKED = handing_on("checked", expand=partial(_after, RAISE_IF))


def checked(x: Node, wrong: Node, message: str, hint: str = "") -> Node:
    """`x`, or an error when it is computed if any element of `wrong` is true."""
    return CHECKED.node([x, wrong], x.shape, x.dtype, message=message, hint=hint)


def _note_if(xp: Library, found: Any, note: str) -> Any:
    if bool(found):
        listener.get()(note)
    return xp.zeros((), bool)


_NOTE_IF = Call("note_if", compute=_note_if, over=WHOLE)
NOTED = handing_on("noted", expand=partial(_after, _NOTE_IF))


def noted(x: Node, wrong: Node, note: str) -> Node:
    """`x`, with a note when it is computed if any element of `wrong` is true. Large work is spared the extra pass."""
    return x if wrong.size > _MOST_ELEMENTS_TO_NOTE else NOTED.node([x, wrong], x.shape, x.dtype, note=note)


def one_of(name: str, value: str, *choices: str) -> str:
    """The value of an option, or an error that lists what it can be."""
    if value not in choices:
        raise DTypeError(f'{name} cannot be "{shorten(value)}"', hint=f"it is one of {', '.join(choices)}")
    return value
