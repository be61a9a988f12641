"""Values that come from nowhere else: constants and stored tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tcalc.dtypes import BARE_DTYPES, INT64, UINT64, Array, DType, dtype_of, numeric, promote
from tcalc.graph.kinds import Leaf
from tcalc.graph.lengths import Length
from tcalc.graph.node import Node, Operand
from tcalc.graph.provenance import of_file
from tcalc.storage import Store

CONSTANT = Leaf("constant")
STORED = Leaf("stored")
SYMBOLIC = Leaf("symbolic", compute=lambda xp, number: float(number))
"""A bare number that follows from symbolic lengths."""


def constant(value: Array, dtype: DType | None = None, exact: Array | None = None) -> Node:
    """A small array in storage form. Give `dtype` to make it bare."""
    return Node(CONSTANT, (), value.shape, dtype or dtype_of(value), {"value": value}, exact)


def stored(store: Store, dtype: DType | None = None) -> Node:
    leaf = STORED.node((), store.shape, dtype or store.dtype, store=store)
    if store.is_from_file:
        leaf.provenance = of_file(leaf.dtype)
    return leaf


def bare(numbers: Any) -> Node:
    """A Python number, or a flat list of them."""
    if isinstance(numbers, Length):
        exact = np.array(numbers, object) if numbers.kind is int else None
        return Node(SYMBOLIC, (), (), BARE_DTYPES[numbers.kind], {"number": numbers}, exact)
    dtype = promote(*{BARE_DTYPES[type(number)] for number in (numbers if isinstance(numbers, list) else [numbers])})
    if dtype.counts_as in "bi":
        return exact_constant(np.array(numbers, object), dtype)
    return constant(rounded(numbers, dtype), dtype)


def exact_constant(exact: Array, dtype: DType) -> Node:
    """Bare whole numbers or booleans, from an array of Python's own."""
    return constant(rounded(exact, dtype), dtype, exact)


def is_past_float64(node: Node) -> bool:
    """Whether it holds a bare integer so large that float64 arithmetic on it would lose digits."""
    return node.exact is not None and max(map(abs, node.exact.flat), default=0) >= 2**53


def tensor_dtype(*nodes: Node) -> DType:
    """The dtype of a tensor made of these. For bare integers it is float64, unless that would round them."""
    dtype = promote(*(node.dtype for node in nodes))
    if dtype.is_bare_int and any(map(is_past_float64, nodes)) and all(node.exact is not None for node in nodes):
        values = [value for node in nodes if node.exact is not None for value in node.exact.flat]
        for whole in (INT64, UINT64):
            ends = np.iinfo(whole.storage)
            if ends.min <= min(values) and max(values) <= ends.max and any(float(value) != value for value in values):
                return whole
    return dtype.concrete


def rounded(numbers: Any, dtype: DType) -> Array:
    try:
        return np.array(numbers, dtype.storage)
    except OverflowError:
        return np.asarray(np.vectorize(_saturated, [dtype.storage])(np.array(numbers, object)))


def _saturated(number: Any) -> Any:
    try:
        return number * 1.0
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def as_node(operand: Operand) -> Node:
    return operand if isinstance(operand, Node) else bare(operand)


def scalar_value(node: Node) -> Any:
    """The Python number that a constant of one element holds; None for any other node."""
    return numeric(node.params["value"]).item() if node.op is CONSTANT and node.size == 1 else None
