"""Large values that are not kept, but computed again wherever they are used, always to the same bits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tcalc.dtypes import Array
from tcalc.engine.plan.lower import Inlined, lower
from tcalc.engine.program import Program, is_approximated, work_of
from tcalc.engine.settings import Settings
from tcalc.errors import Notify
from tcalc.graph.broadcasting import squeezed
from tcalc.graph.kinds import View
from tcalc.graph.node import Node, ancestry
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.shape.views import RESHAPE, take_box
from tcalc.storage import Layout, Store


def kernel_dependent(nodes: Sequence[Node], known: Mapping[Node, Store]) -> list[Node]:
    """The nodes whose last bits may depend on the math library, or on the order in which tiles are summed."""
    roots = lower(nodes, known)
    found: set[Node] = set()
    for node in ancestry(roots):
        sums = node.args and node.dtype.is_inexact and not (isinstance(node.op, Elementwise | View) or node.op.routes)
        if sums or is_approximated(node) or not found.isdisjoint(node.args):
            found.add(node)
    return [node for node, root in zip(nodes, roots, strict=True) if root in found]


def parts_to_keep(root: Node, is_small: Callable[[int], bool], settings: Settings) -> list[Node] | None:
    """The small values that every piece of a lowered node needs, or None if it cannot be a `LazyStore`."""
    order = [node for node in ancestry([root], lambda node: not is_small(node.nbytes)) if node.args]
    large = [node for node in order if not is_small(node.nbytes)]
    # Work that does not compile by itself would change its math library as part of a larger program.
    may_compile_later = settings.jit == "auto" and not settings.compiles(work_of(large), root.size)
    math_library_may_change = may_compile_later and any(map(is_approximated, large))
    if is_small(root.nbytes) or math_library_may_change or not all(map(_can_be_sliced, large)):
        return None
    return [node for node in order if is_small(node.nbytes)]


def _can_be_sliced(node: Node) -> bool:
    if node.op is not RESHAPE:
        return isinstance(node.op, Elementwise | View)
    # A reshape that merges axes may need its whole operand copied.
    return squeezed(node.shape) == (old := squeezed(node.args[0].shape)) or len(old) == 1


class LazyStore(Inlined):
    """Computes the boxes that are read. `parts` has the values of `parts_to_keep`."""

    def __init__(self, root: Node, parts: Mapping[Node, Store], settings: Settings, notify: Notify) -> None:
        super().__init__(root.dtype, Layout.contiguous(root.shape))
        (self.root,) = lower([root], parts)
        self._settings = settings._replace(threads=1, cluster=None, progress=None)
        self._notify = notify

    def read(self, part: Layout, scratch: Array | None = None) -> Array:
        box, offset = [], part.offset
        for stride, extent in zip(self.layout.strides, part.shape, strict=True):
            start, offset = divmod(offset, stride)
            box.append(range(start, start + extent))
        (array,) = Program([take_box(self.root, tuple(box))], self._settings, self._notify).run()
        assert array is not None
        return array
