"""Values that come from nowhere else: constants and stored tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tcalc.dtypes import BARE_BOOL, BARE_COMPLEX, BARE_FLOAT, BARE_INT, Array, DType, dtype_of, numeric, promote
from tcalc.graph.kinds import Leaf
from tcalc.graph.node import Node, Operand
from tcalc.storage import Store

CONSTANT = Leaf("constant")
STORED = Leaf("stored")

_BARE = {bool: BARE_BOOL, int: BARE_INT, float: BARE_FLOAT, complex: BARE_COMPLEX}


def constant(value: Array, dtype: DType | None = None, exact: Array | None = None) -> Node:
    """A small array in storage form. Give `dtype` to make it bare."""
    return Node(CONSTANT, (), value.shape, dtype or dtype_of(value), {"value": value}, exact)


def stored(store: Store, dtype: DType | None = None) -> Node:
    return STORED.node((), store.shape, dtype or store.dtype, store=store)


def bare(numbers: Any) -> Node:
    """A Python number, or a flat list of them."""
    dtype = promote(*{_BARE[type(number)] for number in (numbers if isinstance(numbers, list) else [numbers])})
    try:
        value = np.array(numbers, dtype.storage)
    except OverflowError:
        value = np.vectorize(_saturated, [dtype.storage])(np.array(numbers, object))
    return constant(value, dtype, np.array(numbers, object) if dtype is BARE_INT else None)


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
