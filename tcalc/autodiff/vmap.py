"""vmap: a graph run for many values of some of its nodes at once, along a new first axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tcalc.autodiff.reverse import gradients
from tcalc.graph.broadcasting import padded
from tcalc.graph.kinds import ELEMENTS, WHOLE, Composite, Product
from tcalc.graph.node import Node, ancestry, originating
from tcalc.ops.pointwise.complex_numbers import conj
from tcalc.ops.pointwise.elementwise import Elementwise, cast
from tcalc.ops.shape.views import broadcast_to, reshape, stack, take_item
from tcalc.ops.variables import variable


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
    op, rank, shape = node.op, max(node.ndim, *(arg.ndim for arg in node.args)), (count, *node.shape)

    def aligned(arg: Node) -> Node:
        return reshape(new.get(arg, arg), (count if arg in new else 1, *padded(arg.shape, rank)))

    def repeated(arg: Node) -> Node:
        return new.get(arg) or broadcast_to(arg, (count, *arg.shape))

    if op.over == WHOLE or any(node.args[position] in new for position in op.indices):
        return None
    if not (op.over or op.stacked):
        operands = [new.get(arg, arg) for arg in node.args]
        return _MAPPED.node(operands, shape, node.dtype, item=node) if isinstance(op, Composite) else None
    if isinstance(op, Product):
        a, b = (aligned(arg) if arg in new else arg for arg in node.args)
        return a @ b
    if isinstance(op, Elementwise):
        args = [aligned(arg) if arg in new else arg for arg in node.args]
    elif op.local or op.over == ELEMENTS:
        args = [aligned(arg) for arg in node.args]
    else:
        args = [arg if position in op.indices else repeated(arg) for position, arg in enumerate(node.args)]
    params = dict(node.params)
    if (axes := params.get(op.over)) is not None:
        params[op.over] = axes + 1 if isinstance(axes, int) else tuple(axis + 1 for axis in axes)
    return op.node(args, shape, node.dtype, **params | (op.stacked(count, **node.params) if op.stacked else {}))


def _one_by_one(node: Node, new: Mapping[Node, Node], count: int) -> Node:
    operands = ([take_item(new[arg], at) if arg in new else arg for arg in node.args] for at in range(count))
    return stack([node.op.node(args, node.shape, node.dtype, **node.params) for args in operands])


def _placeholders(operands: Sequence[Node], item: Node) -> tuple[list[Node], dict[Node, Node]]:
    """A fresh operand for one item in place of each, and the stacks that some of those stand for."""
    fresh, stacks = [], {}
    for operand, single in zip(operands, item.args, strict=True):
        is_stack = operand.ndim > single.ndim
        fresh.append(variable(take_item(operand, 0) if is_stack else operand, "item", parameter=True))
        if is_stack:
            stacks[fresh[-1]] = operand
    return fresh, stacks


def _expand_mapped(*operands: Node, item: Node) -> Node:
    fresh, stacks = _placeholders(operands, item)
    args = [each if each in stacks else each.args[0] for each in fresh]
    return batched(broadcast_to(cast(item.op.expand(*args, **item.params), item.dtype), item.shape), stacks)


def _mapped_adjoint(g: Node, node: Node, position: int) -> Node | None:
    item, upstream = node.params["item"], variable(take_item(g, 0), "item", parameter=True)
    fresh, stacks = _placeholders(node.args, item)
    (slope,) = gradients(item.op.node(fresh, item.shape, item.dtype, **item.params), [fresh[position]], conj(upstream))
    return slope and batched(conj(slope), {upstream: g, **stacks})


# A stack of a composite that states no axes. Its expansion and its adjoint are batched apart, so it keeps that adjoint.
_MAPPED = Composite("mapped", expand=_expand_mapped, adjoint=_mapped_adjoint)
