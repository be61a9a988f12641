"""Errors that only the data can reveal."""

from __future__ import annotations

from typing import Any

from tcalc.dtypes import BOOL
from tcalc.errors import TcalcError
from tcalc.graph.kinds import ELEMENTS, WHOLE, Call, Composite, Library
from tcalc.graph.node import Node
from tcalc.ops.pointwise.logic import where
from tcalc.ops.reduce.reductions import any_


def _raise_if(xp: Library, failed: Any, message: str, hint: str) -> Any:
    if bool(failed):
        raise TcalcError(message, hint=hint)
    return failed


_RAISE_IF = Call("raise_if", compute=_raise_if, over=WHOLE)


def _expand_checked(x: Node, wrong: Node, message: str, hint: str) -> Node:
    # The verdict is one scalar that `x` waits for, so both `x` and `wrong` can still stream.
    return where(_RAISE_IF.node([any_(wrong)], (), BOOL, message=message, hint=hint), False, x)


CHECKED = Composite(
    "checked", adjoint=lambda g, node, position: g, expand=_expand_checked, local=True, over=ELEMENTS, same_as=0
)


def checked(x: Node, wrong: Node, message: str, hint: str = "") -> Node:
    """`x`, or an error when it is computed if any element of `wrong` is true."""
    return CHECKED.node([x, wrong], x.shape, x.dtype, message=message, hint=hint)
