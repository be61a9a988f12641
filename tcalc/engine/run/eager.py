"""Eager evaluation, one node at a time on whole arrays: the path for small inputs, and the oracle for all others."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from tcalc.dtypes import Array, DType, convert
from tcalc.engine.kernels.library import HOST, apply, results_of
from tcalc.engine.plan.lower import call_key
from tcalc.engine.run.registers import Registers, Step
from tcalc.graph.kinds import WHOLE, Reduction, View
from tcalc.graph.lengths import Lengths, Numbers, is_symbolic, resolved
from tcalc.graph.node import Node
from tcalc.ops.leaves import CONSTANT, STORED, SYMBOLIC
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise
from tcalc.ops.shape.views import RESHAPE
from tcalc.storage.generated import Counting

_MOST_HOISTED = 1 << 24
"""In bytes."""


class Eager:
    """Call it with an array for each store that is `fed`. What depends on none of those is computed once, now.

    For the record of symbolic lengths, if that is fed, it takes their numbers.
    """

    def __init__(self, order: Sequence[Node], outputs: Sequence[Node], fed: Sequence[Any]) -> None:
        given = {node.params["store"]: node for node in order if node.op is STORED}
        inputs = [given.pop(store, store) for store in fed]
        lengths = next((each for each in fed if isinstance(each, Lengths)), None)
        counts = [node for store, node in given.items() if lengths and isinstance(store, Counting)]
        counted = [node for node in counts if is_symbolic(node.shape)]
        leaves: dict[Hashable, Array] = {node: store.load() for store, node in given.items() if node not in counted}
        leaves |= {node: node.params["value"] for node in order if node.op is CONSTANT}
        results = [node.args[0] if _is_fixed_reshape(node) else node for node in outputs]
        once, steps = _hoisted([*(_counting(node, lengths) for node in counted), *_steps(order, lengths)], set(leaves))
        needed = [*(operand for step in steps for operand in step.operands), *results]
        invariant = {*leaves, *(step.result for step in once)}
        kept = [value for value in dict.fromkeys(needed) if value in invariant]
        if once:
            leaves = dict(zip(kept, Registers(once, list(leaves), kept).run(list(leaves.values())), strict=True))
        self._invariants = [leaves[value] for value in kept]
        self._registers = Registers(steps, [*inputs, *kept], results)
        self._shapes = [node.shape if _is_fixed_reshape(node) else None for node in outputs]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        """Each result is an array of its own."""
        given = [*arrays, *self._invariants]
        results, taken = [], set(map(id, given))
        for value, shape in zip(self._registers.run(given), self._shapes):  # noqa: B905
            if value.base is not None or id(value) in taken or not value.flags.c_contiguous:
                value = value.copy()
            taken.add(id(value))
            results.append(value if shape is None else value.reshape(shape))
        return results


def _is_fixed_reshape(node: Node) -> bool:
    """As the last step, it would hide that the result is an array of its own."""
    return node.op is RESHAPE and not is_symbolic(node.shape)


def _counting(node: Node, lengths: Lengths | None) -> Step:
    return Step(lambda numbers: np.arange(*resolved(node.shape, numbers), dtype=node.dtype.storage), [lengths], node)


def _steps(order: Sequence[Node], lengths: Lengths | None) -> list[Step]:
    """A call with several results is one step, and picking each of them another."""
    used = {arg for node in order for arg in node.args}
    steps: dict[Hashable, Step] = {}
    picks: dict[Hashable, list[int]] = {}
    for node in order:
        if "result" in node.params:
            key, pick = call_key(node), _converting(itemgetter(node.params["result"]), node.dtype)
            picks.setdefault(key, []).append(node.params["result"])
            steps.setdefault(key, Step(partial(_results, node, picks[key]), node.args, key, node.span))
            steps[node] = Step(pick, [key], node)
        elif lengths and any(map(is_symbolic, node.params.values())):
            steps[node] = Step(partial(_resolving, node), [lengths, *node.args], node, node.span)
        elif node.op is SYMBOLIC or (node.args and (node in used or not _is_fixed_reshape(node))):
            steps[node] = Step(_function(node), node.args, node, node.span)
    return list(steps.values())


def _results(node: Node, picks: list[int], *arrays: Array) -> Any:
    return results_of(HOST, node.op, arrays, node.params, picks)


def _resolving(node: Node, numbers: Numbers, *arrays: Array) -> Array:
    return apply(HOST, node.op, arrays, {name: resolved(p, numbers) for name, p in node.params.items()}, node.dtype)


def _hoisted(steps: list[Step], invariant: set[Hashable]) -> tuple[list[Step], list[Step]]:
    """Loop-invariant code motion: the steps to take once, and the others. A note or an error is owed to every run."""
    once, others, room = [], [], _MOST_HOISTED
    for step in steps:
        node = step.result
        is_invariant = invariant.issuperset(step.operands)
        if is_invariant and isinstance(node, Node) and node.op.over != WHOLE and node.nbytes <= room:
            invariant.add(node)
            once.append(step)
            room -= node.nbytes
        else:
            others.append(step)
    return once, others


def _function(node: Node) -> Callable[..., Array]:
    op: Any = node.op
    params, dtype = node.params, node.dtype
    if op is RESHAPE:
        return lambda x: x.reshape(params["shape"])
    if op is CONVERT:
        return lambda x: convert(x, dtype)
    if isinstance(op, View):
        return partial(node.op.compute, HOST, **params)
    if isinstance(op, Reduction):
        return _converting(partial(op.reduce, HOST, axes=params["axes"], dtype=dtype), dtype)
    if isinstance(op, Elementwise) and (ufunc := _ufunc(op.ufunc, dtype, *(arg.dtype for arg in node.args))):
        return ufunc if node.shape else lambda *scalars: np.asarray(ufunc(*scalars))
    return _converting(partial(op.compute, HOST, **params), dtype)


def _converting(function: Callable[..., Any], dtype: DType) -> Callable[..., Array]:
    storage = dtype.storage

    def converted(*arrays: Any) -> Array:
        result = np.asarray(function(*arrays))
        return result if result.dtype is storage else convert(result, dtype)

    return converted


@cache
def _ufunc(name: str, dtype: DType, *operands: DType) -> Any:
    """The library's own, where its result has the dtype already."""
    ufunc = attrgetter(name)(HOST) if name else None
    if not isinstance(ufunc, np.ufunc):
        return None
    return ufunc if ufunc.resolve_dtypes((*(each.storage for each in operands), None))[-1] == dtype.storage else None
