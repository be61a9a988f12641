"""A slice whose bounds are computed, as where it follows the counter of a replayed loop. Its length is fixed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tcalc.dtypes import BOOL, Array, Shape
from tcalc.errors import ShapeError
from tcalc.graph.kinds import WHOLE, Call, Library
from tcalc.graph.node import Node
from tcalc.ops.shape.views import resized
from tcalc.storage import Box


class Moving(NamedTuple):
    """An item of an index. It has the value `now`, and for a position `stop` is `start`."""

    start: Node
    stop: Node
    now: int | slice


def _taken(start: Any, stop: Any, extent: int, step: int | None, length: int) -> range:
    """A step of None stands for a single position."""
    first, last = start.item(), stop.item()
    if first % 1 or last % 1:
        raise ShapeError("an index must be a whole number")
    taken = range(extent)[int(first) : int(last) if step else int(first) + 1 or None : step]
    if len(taken) != length:
        raise ShapeError(f"this index takes {len(taken)} elements, where it took {length} before")
    return taken


def _index(start: Any, stop: Any, axis: int, **params: Any) -> tuple[slice, ...]:
    taken = _taken(start, stop, **params)
    return (slice(None),) * axis + (slice(taken.start, taken.stop if taken.stop >= 0 else None, taken.step),)


def _from_file(read: Callable[[Box], Array], shape: Shape, *bounds: Any, axis: int, **params: Any) -> Array:
    return read((*map(range, shape[:axis]), _taken(*bounds, **params), *map(range, shape[axis + 1 :]))).copy()


def _put_back(xp: Library, part: Any, *bounds: Any, **params: Any) -> Any:
    whole = xp.zeros(resized(part.shape, params["axis"], params["extent"]), part.dtype)
    whole[_index(*bounds, **params)] = part
    return whole


def _slide_adjoint(g: Node, node: Node, position: int) -> Node | None:
    x, *bounds = node.args
    return None if position else _PUT_BACK.node([g, *bounds], x.shape, g.dtype, **node.params)


def _put_back_adjoint(g: Node, node: Node, position: int) -> Node | None:
    return None if position else SLIDE.node([g, *node.args[1:]], node.args[0].shape, g.dtype, **node.params)


SLIDE: Call = Call(
    "moving_slice",
    compute=lambda xp, x, *bounds, **params: x[_index(*bounds, **params)],
    piecewise=_from_file,
    adjoint=_slide_adjoint,
    drops=True,
    over=WHOLE,
    indices=(1, 2),
)
_PUT_BACK = Call("moving_place", compute=_put_back, adjoint=_put_back_adjoint, routes=True, over=WHOLE, indices=(1, 2))

_FITS = Call("slice_fits", compute=lambda xp, *bounds, **params: bool(_index(*bounds, **params)), over=WHOLE)


def slid(x: Node, axis: int, item: Moving, length: int) -> Node:
    step = item.now.step or 1 if isinstance(item.now, slice) else None
    params = {"axis": axis, "extent": x.shape[axis], "step": step, "length": length}
    return SLIDE.node([x, item.start, item.stop], resized(x.shape, axis, length), x.dtype, **params)


def stays_in_range(part: Node) -> Node:
    """True, or the error of a moving slice. It reads none of the elements."""
    return _FITS.node(part.args[1:], (), BOOL, **part.params)
