"""Computing nodes for a diagnosis, in bounded memory."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.dtypes import Array
from tcalc.graph.node import Node
from tcalc.session import Session
from tcalc.storage import Store


def computed(session: Session, nodes: Sequence[Node]) -> list[Store]:
    return session.stores(nodes)


def values_of(session: Session, nodes: Sequence[Node]) -> list[Array]:
    return session.arrays(nodes)
