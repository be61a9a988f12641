"""Files as values."""

from __future__ import annotations

from tcalc import io
from tcalc.dtypes import Shape
from tcalc.errors import DTypeError, shorten
from tcalc.graph.node import Node
from tcalc.interpreter.values import Value, from_stored
from tcalc.io.container import position_of
from tcalc.ops.leaves import STORED
from tcalc.ops.pointwise.casts import Format
from tcalc.ops.registry import Context, Family
from tcalc.ops.shape.views import reshape, take_box
from tcalc.ops.variables import without_names

family = Family("files")


@family.function(
    "The tensor in a file, or the one under a key of a container or table. With a dtype, the file is raw bytes.",
    example='load("x.npy")',
)
def load(
    context: Context,
    path: str,
    key: str | None = None,
    *,
    dtype: Format | None = None,
    shape: Shape | None = None,
    offset: int = 0,
) -> Value:
    if dtype is not None and key is None:
        key = io.raw_key(str(dtype), shape, offset)
    elif dtype is not None or shape is not None or offset:
        raise DTypeError("raw bytes take a dtype and no key, and other files take no dtype, shape or offset")
    elif key is None:
        path, key = io.split_key(path)
    return from_stored(context.open(io.at_home(path), key))


def by_label(x: Node, label: str) -> Node:
    """`t["loss"]`: a column of a table that is one matrix, or the lone tensor of a container."""
    source = without_names(x)
    if not (labels := source.params["store"].labels if source.op is STORED else ()):
        hint = "a key works on a container, and on a table with a header as it was loaded"
        raise DTypeError(f'this tensor has no part named "{shorten(label)}"', hint=hint)
    column = position_of(label, labels, "the input", "column" if len(labels) > 1 else "column or tensor")
    return x if len(labels) == 1 else reshape(take_box(x, (range(x.shape[0]), range(column, column + 1))), x.shape[:1])
