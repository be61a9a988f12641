"""Entering PyTorch's functions in the table, and its promotion, which is not NumPy's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tcalc.dtypes import BARE_COMPLEX, BOOL, COMPLEX64, FLOAT32, INT64, DType, promote
from tcalc.graph.node import Node, current_origin, originating
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.table import each_under, name_pairs, under
from tcalc.ops.pointwise.casts import Format, astype
from tcalc.ops.pointwise.complex_numbers import real
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.registry import Callee
from tcalc.ops.representation.narrow_floats import narrowed
from tcalc.ops.search.picking import take_along_axis
from tcalc.ops.shape.views import squeeze
from tcalc.ops.variables import detach

Several = list[Node]
"""As an annotation: tensors that come in one list, or one by one."""
SHARED: dict[str, tuple[str, Sharing]] = {}
"""By path, the calculator's function that means the same."""
DEFAULTS = {"b": BOOL, "i": INT64, "f": FLOAT32, "c": COMPLEX64}
"""The dtypes for Python's numbers."""
_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def whole_path(short: str) -> str:
    """`F.` is short for functional, and `x.` for a method. A function of `torch` itself is also a method."""
    return "torch." + (f"Tensor{short[1:]}" if short.startswith("x.") else short.replace("F.", "nn.functional."))


def torch_function(paths: str = "", sharing: Sharing = Sharing.COPY) -> Callable[[Callee], Callee]:
    """By default it is `torch.` and its own name."""
    return under(*map(whole_path, paths.split() or [""]), sharing=sharing)


def torch_functions(names: str, paths: str = "{}", sharing: Sharing = Sharing.COPY) -> Callable[[Callee], Callee]:
    """As `each_under`, with short paths."""
    return each_under(" ".join(map(whole_path, paths.split())), names, sharing)


def shared(module: str, names: str, sharing: Sharing = Sharing.COPY) -> None:
    """`a=b` is PyTorch's name for the calculator's function."""
    SHARED.update({whole_path(module + name): (ours, sharing) for name, ours in name_pairs(names).items()})


def result_type(operands: Sequence[Node], *, floating: bool = False) -> DType:
    """Within a kind of dtype, tensors with axes decide before those without, and those before Python's numbers."""
    tensors = [x for x in operands if not x.dtype.bare]
    if not tensors:
        return promote(*(x.dtype for x in operands))
    ranked = [[x.dtype for x in tensors if x.shape], [x.dtype for x in tensors if not x.shape]]
    dtypes = [functools.reduce(_promoted, group) for group in ranked if group]
    dtypes += [DEFAULTS[x.dtype.counts_as] for x in operands if x.dtype.bare]
    dtype = dtypes[0]
    for weaker in dtypes[1:]:
        if _RANKS[weaker.kind] > _RANKS[dtype.kind]:
            dtype = promote(dtype, BARE_COMPLEX) if dtype.kind == "f" else weaker
    return FLOAT32 if floating and not dtype.is_inexact else dtype


def _promoted(a: DType, b: DType) -> DType:
    """An integer never widens a float."""
    return promote(a, b) if a.is_inexact == b.is_inexact else a if a.is_inexact else b


def promoting(formula: Callee, *, floating: bool = False, rounds_once: bool = False) -> Callee:
    """The formula on operands of one dtype. A half type is widened for it, unless it `rounds_once` by itself."""

    @functools.wraps(formula, updated=())
    def promoted(*args: Any, **keywords: Any) -> Any:
        tensors = [x for x in args if isinstance(x, Node)]
        dtype = result_type(tensors, floating=floating)
        # A wider tensor without axes is used as it is, and only the result is rounded.
        is_wide = dtype.is_half and not (rounds_once and all(x.dtype is dtype or x.dtype.bare for x in tensors))
        operands = [_operand(x, dtype.wide if is_wide else dtype) if isinstance(x, Node) else x for x in args]
        result = formula(*operands, **keywords)
        return cast(result, dtype) if is_wide and result.dtype is dtype.wide else result

    promoted.__signature__ = inspect.signature(formula)  # type: ignore[attr-defined]
    return promoted  # type: ignore[return-value]


def floating(formula: Callee) -> Callee:
    """`promoting`, where integers become float32."""
    return promoting(formula, floating=True)


def _operand(x: Node, dtype: DType) -> Node:
    if not x.dtype.bare or dtype.bare:
        return x if dtype.bare else cast(x, dtype)
    # A number that is too large for an integer tensor wraps around.
    return cast(cast(x, INT64), dtype) if dtype.is_integer and dtype.itemsize < 8 and x.dtype.is_bare_int else x


def converted(x: Node, dtype: Format | None) -> Node:
    """A cast that the program asks for. Gradients end at one to integers."""
    if dtype is None or dtype is x.dtype:
        return x
    origin = current_origin()
    with originating(origin and origin._replace(function="astype")):
        if isinstance(dtype, str):
            return narrowed(x, dtype, saturate=dtype == "float8_e4m3fn")
        x = real(x) if dtype.kind not in "bc" else x
        return astype(detach(x) if dtype.is_integer and x.dtype.is_inexact and x.exact is None else x, dtype)


class Selection(NamedTuple):
    values: Node
    indices: Node


def selected(x: Node, indices: Node, dim: int, *, keepdim: bool = True) -> Selection:
    """Values by their indices, so that the gradient of a tie goes to one element."""
    parts = take_along_axis(x, indices, dim), cast(indices, INT64)
    return Selection(*(part if keepdim else squeeze(part, (dim,)) for part in parts))
