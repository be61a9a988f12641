"""A graph run for many values of some of its nodes at once, along a new first axis."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tcalc.graph.broadcasting import padded
from tcalc.graph.kinds import Product
from tcalc.graph.node import Node, ancestry, originating
from tcalc.ops.linalg.products import MatrixCall
from tcalc.ops.linalg.spectra import RECOMPOSED
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.shape.gather import SCATTER, TAKE
from tcalc.ops.shape.triangles import DIAGONAL
from tcalc.ops.shape.views import TRANSPOSE, broadcast_to, reshape, stack, take_range

_PLACE_PARAMS = {"axis", "axes", "shape", "box"}


def dependents(root: Node, sources: Mapping[Node, Any] | set[Node]) -> list[Node]:
    """The nodes from the root down that are computed from the sources, operands first and without the sources."""
    oldest = min(source.serial for source in sources)
    varying, found = set(sources), []
    for node in ancestry([root], lambda node: node.serial > oldest and node not in sources):
        if node not in sources and not varying.isdisjoint(node.args):
            varying.add(node)
            found.append(node)
    return found


def batched(root: Node, stacks: Mapping[Node, Node]) -> Node:
    """The stack of the root's values, given for some nodes a stack of theirs. It has gradients like any other node."""
    count = next(iter(stacks.values())).shape[0]
    new = dict(stacks)
    for node in dependents(root, stacks):
        with originating(node.origin):
            new[node] = _at_once(node, new, count) or _one_by_one(node, new, count)
    return new[root] if root in new else broadcast_to(root, (count, *root.shape))


def _at_once(node: Node, new: Mapping[Node, Node], count: int) -> Node | None:
    op, rank = node.op, max(node.ndim, *(arg.ndim for arg in node.args))

    def aligned(arg: Node) -> Node:
        return reshape(new.get(arg, arg), (count if arg in new else 1, *padded(arg.shape, rank)))

    if op in (TAKE, SCATTER):
        if node.args[1] in new:
            return None
        args = [new[node.args[0]], node.args[1]]
    elif isinstance(op, Product):
        a, b = (aligned(arg) if arg in new else arg for arg in node.args)
        return a @ b
    elif isinstance(op, Elementwise):
        args = [aligned(arg) if arg in new else arg for arg in node.args]
    elif op.local:
        args = [aligned(arg) for arg in node.args]
    elif isinstance(op, MatrixCall) or op in (DIAGONAL, RECOMPOSED) or _PLACE_PARAMS & node.params.keys():
        args = [new.get(arg) or broadcast_to(arg, (count, *arg.shape)) for arg in node.args]
    else:
        return None
    params = {name: _shifted(op, name, param, count) for name, param in node.params.items()}
    return op.node(args, (count, *node.shape), node.dtype, **params)


def _shifted(op: Any, name: str, param: Any, count: int) -> Any:
    if name in ("shape", "box"):
        return (count if name == "shape" else range(count), *param)
    if name in ("axis", "axes"):
        return param + 1 if isinstance(param, int) else (0,) * (op is TRANSPOSE) + tuple(axis + 1 for axis in param)
    return param


def _one_by_one(node: Node, new: Mapping[Node, Node], count: int) -> Node:
    def item(arg: Node, at: int) -> Node:
        return reshape(take_range(new[arg], 0, range(at, at + 1)), arg.shape) if arg in new else arg

    operands = ([item(arg, at) for arg in node.args] for at in range(count))
    return stack([node.op.node(args, node.shape, node.dtype, **node.params) for args in operands])
