"""Adding into a tensor at indices that may repeat, which `x[i] += v` does not do."""

from __future__ import annotations

from tcalc.errors import ShapeError
from tcalc.graph.broadcasting import checked_axis
from tcalc.graph.node import Node
from tcalc.ops.leaves import tensor_dtype
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.shape.gather import positions, scatter
from tcalc.ops.shape.views import family


@family.function(
    "Adds each slice of `source` to the slice of `input` that `index` names, also where indices repeat.",
    example="index_add(zeros(3), 0, [0, 2, 0], [1, 2, 4])",
)
def index_add(input: Node, dim: int, index: Node, source: Node, alpha: float = 1) -> Node:
    axis = checked_axis(dim, input.ndim)
    wanted = (*input.shape[:axis], index.size, *input.shape[axis + 1 :])
    if index.ndim != 1 or source.shape != wanted:
        raise ShapeError(f"index_add takes a vector of indices and a source of shape {wanted}, not {source.shape}")
    length = input.shape[axis]
    source = cast(source, tensor_dtype(input, source)) if input.dtype.bare and source.dtype.bare else source
    terms = source if alpha == 1 else source * (int(alpha) if alpha % 1 == 0 else alpha)
    return input + scatter(terms, positions(index, length, "an axis"), length, axis)
