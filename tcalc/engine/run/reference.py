"""Eager evaluation, one node at a time on whole arrays: the path for small inputs, and the oracle for all others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tcalc.dtypes import Array
from tcalc.engine.kernels.library import HOST, apply, results_of
from tcalc.engine.plan.lower import call_key
from tcalc.errors import TcalcError
from tcalc.graph.node import Node
from tcalc.ops.leaves import CONSTANT, STORED
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.storage import Store


class Reference:
    def __init__(self, order: Sequence[Node], outputs: Sequence[Node]) -> None:
        slots = {node: slot for slot, node in enumerate(order)}
        last_use = {arg: node for node in order for arg in node.args}
        self._constants: list[Any] = [node.params["value"] if node.op is CONSTANT else None for node in order]
        self._sources = [(slots[node], node.params["store"]) for node in order if node.op is STORED]
        self._outputs = [slots[node] for node in outputs]
        kept = set(outputs)
        self._siblings: dict[Any, list[tuple[int, Node]]] = {}
        """The nodes that share each call with several results."""
        for node in order:
            if "result" in node.params:
                self._siblings.setdefault(call_key(node), []).append((slots[node], node))
        self._steps = [
            (
                node,
                _ufunc(node),
                slots[node],
                [slots[arg] for arg in node.args],
                [slots[arg] for arg in node.args if last_use[arg] is node and arg not in kept],
            )
            for node in order
            if node.args
        ]

    def run(self, stores: Mapping[Store, Store]) -> list[Array]:
        """Each result is an array of its own."""
        values = self._constants.copy()
        for slot, source in self._sources:
            store = stores[source]
            values[slot] = store.read(store.layout)
        with np.errstate(all="ignore"):
            for node, ufunc, slot, operands, spent in self._steps:
                arrays = [values[at] for at in operands]
                try:
                    if ufunc:
                        values[slot] = ufunc(*arrays)
                    elif "result" not in node.params:
                        values[slot] = apply(HOST, node.op, arrays, node.params, node.dtype)
                    elif values[slot] is None:
                        several = results_of(HOST, node.op, arrays, node.params)
                        for at, sibling in self._siblings[call_key(node)]:
                            values[at] = HOST.convert(np.asarray(several[sibling.params["result"]]), sibling.dtype)
                except TcalcError as error:
                    error.locate(node.span)
                    raise
                for at in spent:
                    values[at] = None
        results, taken = [], {id(value) for value in self._constants}
        for slot in self._outputs:
            value = values[slot]
            is_fresh = value.base is None and value.flags.c_contiguous and id(value) not in taken
            results.append(value if is_fresh else value.copy())
            taken.add(id(value))
        return results


def _ufunc(node: Node) -> Any:
    """NumPy's own ufunc where its result needs no more work. On small arrays a wrapper costs as much as the call."""
    is_plain = isinstance(node.op, Elementwise) and node.shape and node.args[0].dtype is node.dtype
    return getattr(np, node.op.ufunc, None) if is_plain and node.dtype.kind == "f" else None
