"""Second derivatives at the tip of a cone, such as `norm(x)` at 0.

The cone n has no slope there, and gets 0. But f(n) is smooth if f'(0) is 0, as `norm(x)^2` is. Its gradient is then
f''(0) times that of n^2/2. That is 0 too, so it is only marked in the graph, for the next derivative to find.
"""

from __future__ import annotations

from typing import Any

from tcalc.graph.broadcasting import broadcast_shape
from tcalc.graph.kinds import Selected
from tcalc.graph.node import Node
from tcalc.ops.pointwise.arithmetic import abs_
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.rebuild import is_same_formula, rebuilt
from tcalc.ops.shape.views import broadcast_to
from tcalc.ops.variables import detach, handing_on

# The factor that makes f'(0) vanish lies near the cone. Following a whole model from each would take quadratic time.
_MOST_NODES, _MOST_NESTED = 100, 2


def _curvature(g: Node, cone: Node, at_tip: Node, walk: Any) -> Node | None:
    """f''(0), where g is f'(cone)."""
    near, nested = [g], 0
    twins: list[Node] = []
    ends: dict[Node, Node] = {}
    for count, node in enumerate(near):
        nested += node.op is _TIP
        if node.op is cone.op and is_same_formula(node, cone):
            twins.append(ends.setdefault(node, node))
        elif node in cone.args:
            ends[node] = node
        elif count > _MOST_NODES or (node.op is _TIP and nested > _MOST_NESTED):
            ends[node] = detach(node)
        else:
            near += [arg for arg in dict.fromkeys(node.args) if arg not in near]
    if not twins:
        return None
    slopes = list(filter(None, walk(broadcast_to(rebuilt([g], ends)[g], cone.shape), twins, None, at_tip)))
    return sum(slopes[1:], slopes[0]) if slopes else None


def _adjoint(g: Node, node: Node, position: int, walk: Any) -> Node | Selected | None:
    if position != 1:
        return None if position else g
    _, _, outer, cone = node.args
    at_tip = equal(cone, 0) & equal(outer, 0)
    curvature = _curvature(outer, cone, at_tip, walk)
    if curvature and not (cone.op is abs_ and cone.args[0].dtype.kind == "f"):
        # In several dimensions a fourth derivative has terms that are not kept. This 0 makes it NaN.
        curvature = curvature + 0 * cone**1.5
    return curvature and Selected(g * curvature, at_tip)


_TIP = handing_on("cone_tip", adjoint=_adjoint, takes_walker=True)


def through_tip(share: Node | Selected, g: Node, cone: Node, position: int) -> Node | Selected:
    """What the adjoint of a cone gave for the gradient `g`, with the mark."""
    if _is_free_of_cones(g) or (slope := cone.op.half_square_slope(cone, position)) is None:
        return share
    value = where(share.mask, share.value, 0) if isinstance(share, Selected) else share
    marked = _TIP.node([value, slope, g, cone], broadcast_shape([value, slope, g, cone]), value.dtype)
    return Selected(marked, share.mask | equal(g, 0)) if isinstance(share, Selected) else marked


def _is_free_of_cones(g: Node) -> bool:
    """Whether it is plainly so, as for a sum or a mean of cones."""
    pending = [g]
    for node in pending:
        if len(pending) > _MOST_NODES // 10:
            return False
        pending += node.args
    return not any(node.op.half_square_slope for node in pending)
