"""Computing nodes for a diagnosis, in bounded memory."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.dtypes import Array
from tcalc.graph.node import Node
from tcalc.session import Session
from tcalc.storage import ArrayStore, Store
from tcalc.storage.spill import spill_store

_IN_MEMORY = 1 << 26


def computed(session: Session, nodes: Sequence[Node]) -> list[Store]:
    """The values from one run: in memory if they are small, and else in temporary files."""
    fits = sum(node.nbytes for node in nodes) <= min(_IN_MEMORY, (session.settings.memory or 8 * _IN_MEMORY) // 8)
    make = ArrayStore.empty if fits else spill_store
    stores: list[Store] = [make(node.shape, node.dtype.concrete) for node in nodes]
    session.program(nodes).run(sinks=stores)
    return stores


def values_of(session: Session, nodes: Sequence[Node]) -> list[Array]:
    """Small values, from one run."""
    return [array for array in session.program(nodes).run() if array is not None]
