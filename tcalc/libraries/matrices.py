"""Linear algebra that PyTorch has in common with SciPy or NumPy, and the calculator lacks."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from tcalc.errors import ShapeError
from tcalc.graph.node import Node
from tcalc.libraries.table import under
from tcalc.ops.linalg.least_squares import pinv
from tcalc.ops.shape.axes import with_rank
from tcalc.ops.shape.padding import pad
from tcalc.ops.shape.views import concatenate


@under("scipy.linalg.", "torch.linalg.")
def _pinv(A: Node, *, rtol: float | None = None) -> Node:
    """The cut-off is higher than NumPy's."""
    return pinv(A, rtol=max(A.shape[-2:], default=1) * A.dtype.floating.epsilon if rtol is None else rtol)


@under("numpy.linalg.", "torch.linalg.")
def _multi_dot(arrays: list[Node]) -> Node:
    if len(arrays) < 2:
        raise ShapeError("multi_dot takes at least two tensors")
    return functools.reduce(Node.__matmul__, arrays)


@under("scipy.linalg.", "torch.")
def _block_diag(*tensors: Node) -> Node:
    blocks = [with_rank(x, 2) for x in tensors]
    ends = [0, *itertools.accumulate(block.shape[-1] for block in blocks)]
    widths = [np.array([(0, 0), (start, ends[-1] - stop)]) for start, stop in itertools.pairwise(ends)]
    return concatenate([pad(*pair) for pair in zip(blocks, widths, strict=True)])
