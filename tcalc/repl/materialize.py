"""Materialising variables: a value is kept in memory, left in its file, or computed piece by piece when it is read."""

from __future__ import annotations

from tcalc.engine.lazy import LazyStore
from tcalc.graph.node import Node
from tcalc.ops.leaves import CONSTANT, STORED
from tcalc.ops.sparse.tensor import Sparse
from tcalc.ops.variables import VARIABLE
from tcalc.session import Result, Session
from tcalc.storage import ArrayStore, SparseArray, Store


def value_at_hand(session: Session, node: Node) -> Store | None:
    while node not in session.known and node.op is VARIABLE:
        node = node.args[0]
    if node in session.known:
        return session.known[node]
    if node.op is CONSTANT:
        return ArrayStore(node.params["value"])
    return node.params["store"] if node.op is STORED else None


def existing_store(session: Session, node: Node) -> Store | None:
    """The store that holds a node's elements already."""
    store = value_at_hand(session, node)
    return None if not store or store.is_generated or isinstance(store, LazyStore) else store


def readable(session: Session, result: Result) -> Store | SparseArray:
    """The value, in a form that can be looked at whatever its size."""
    if isinstance(result, Sparse):
        return SparseArray(
            store_of(session, result.indices).load(), store_of(session, result.values).load(), result.shape
        )
    return store_of(session, result)


def store_of(session: Session, node: Node) -> Store:
    store = value_at_hand(session, node)
    if not store or store.is_generated:
        session.keep([node])
        return session.known[node]
    return store
