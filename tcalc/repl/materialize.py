"""Materialising variables: a value is kept in memory, left in its file, or computed piece by piece when it is read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tcalc.dtypes import Array
from tcalc.engine import Program
from tcalc.engine.plan.lower import lower
from tcalc.graph.kinds import View
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter import Value
from tcalc.ops.leaves import CONSTANT, STORED
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.shape.views import RESHAPE, take_box
from tcalc.ops.sparse.tensor import Sparse
from tcalc.ops.variables import VARIABLE
from tcalc.session import Result, Session
from tcalc.storage import ArrayStore, Layout, SparseArray, Store
from tcalc.storage.generated import Counting, Random


def nodes_in(values: Iterable[Value]) -> list[Node]:
    """The tensors among the values, in tuples too."""
    nodes, seen, pending = [], set(), list(values)
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Node):
            nodes.append(value)
        elif isinstance(value, Sparse):
            pending += [value.indices, value.values]
        elif isinstance(value, tuple | list):
            pending += value
    return nodes


def existing_store(session: Session, node: Node) -> Store | None:
    """The store that holds a node's value already."""
    while node not in session.known and node.op is VARIABLE:
        node = node.args[0]
    if node in session.known:
        return session.known[node]
    if node.op is CONSTANT:
        return ArrayStore(node.params["value"])
    store = node.params["store"] if node.op is STORED else None
    return None if isinstance(store, Counting | Random) else store


def keep(session: Session, nodes: Sequence[Node]) -> None:
    """Computes the nodes in one pass: into memory, or where that is too small into temporary files."""
    session.known.update(zip(nodes, session.stores(nodes, resident=True), strict=True))


def can_stay_lazy(session: Session, node: Node) -> bool:
    """Whether it is large, and any piece of it is cheap."""
    return not session.is_small(node.nbytes) and _small_parts(session, node) is not None


def readable(session: Session, result: Result) -> Store | SparseArray:
    """The value, in a form that can be looked at whatever its size."""
    if isinstance(result, Sparse):
        return SparseArray(
            store_of(session, result.indices).load(), store_of(session, result.values).load(), result.shape
        )
    return store_of(session, result)


def store_of(session: Session, node: Node) -> Store:
    if store := existing_store(session, node):
        return store
    if not session.is_small(node.nbytes) and (parts := _small_parts(session, node)):
        return _Piecewise(session, *parts)
    keep(session, [node])
    return session.known[node]


def _small_parts(session: Session, node: Node) -> tuple[Node, list[Node]] | None:
    """The lowered node and the small values that all of its pieces need, or None if a piece needs large work."""
    (root,) = lower([node], session.known)
    order = ancestry([root], lambda part: not session.is_small(part.nbytes))
    inner = [part for part in order if part.args]
    if all(session.is_small(part.nbytes) or _can_be_sliced(part) for part in inner):
        return root, [part for part in inner if session.is_small(part.nbytes)]
    return None


def _can_be_sliced(node: Node) -> bool:
    if node.op is not RESHAPE:
        return isinstance(node.op, Elementwise | View)
    # A reshape that merges axes may need its whole operand copied.
    lengths = [[extent for extent in each.shape if extent != 1] for each in (node, *node.args)]
    return lengths[0] == lengths[1] or len(lengths[1]) == 1


class _Piecewise(Store):
    """Computes the boxes of a node that are read."""

    def __init__(self, session: Session, node: Node, shared: list[Node]) -> None:
        super().__init__(node.dtype, Layout.contiguous(node.shape))
        self._node = node
        self._session = session.fork()
        keep(self._session, shared)
        self._settings = session.settings._replace(threads=1, cluster=None, progress=None)

    def read(self, part: Layout, scratch: Array | None = None) -> Array:
        box, offset = [], part.offset
        for stride, extent in zip(self.layout.strides, part.shape, strict=True):
            start, offset = divmod(offset, stride)
            box.append(range(start, start + extent))
        piece = take_box(self._node, tuple(box))
        (array,) = Program([piece], self._settings, self._session.notify, self._session.known).run()
        assert array is not None
        return array
