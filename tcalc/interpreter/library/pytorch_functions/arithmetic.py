"""Elementwise arithmetic and linear algebra."""

from __future__ import annotations

import math
from typing import NamedTuple

from tcalc.errors import DTypeError
from tcalc.graph.node import Node
from tcalc.interpreter.arguments import own
from tcalc.interpreter.library.pytorch_functions.registry import listed, spelled
from tcalc.interpreter.values import Value
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.logic import where
from tcalc.ops.registry import Context


def _scaled(x: Node, factor: Node | None) -> Node:
    return x if factor is None else x * factor


@spelled()
def _add(context: Context, input: Node, other: Node, *, alpha: Node | None = None) -> Node:
    return own(context, "add", input, _scaled(other, alpha))


@spelled("sub", "subtract")
def _sub(context: Context, input: Node, other: Node, *, alpha: Node | None = None) -> Node:
    return own(context, "subtract", input, _scaled(other, alpha))


@spelled("div", "divide")
def _div(context: Context, input: Node, other: Node, *, rounding_mode: str | None = None) -> Node:
    if rounding_mode not in (None, "floor", "trunc"):
        raise DTypeError('the rounding_mode is None, "floor" or "trunc"')
    if rounding_mode == "trunc" and input.dtype.counts_as in "iu" and other.dtype.counts_as in "iu":
        return (input - own(context, "fmod", input, other)) // other
    quotient = own(context, "floor_divide" if rounding_mode == "floor" else "divide", input, other)
    return own(context, "trunc", quotient) if rounding_mode == "trunc" else quotient


@spelled()
def _addcmul(input: Node, tensor1: Node, tensor2: Node, *, value: Node | None = None) -> Node:
    return input + _scaled(tensor1, value) * tensor2


@spelled()
def _addcdiv(input: Node, tensor1: Node, tensor2: Node, *, value: Node | None = None) -> Node:
    return input + _scaled(tensor1, value) / tensor2


@spelled()
def _lerp(input: Node, end: Node, weight: Node) -> Node:
    return input + weight * (end - input)


@spelled()
def _clamp_min(context: Context, input: Node, min: Node) -> Node:
    return own(context, "clip", input, min, None)


@spelled()
def _clamp_max(context: Context, input: Node, max: Node) -> Node:
    return own(context, "clip", input, None, max)


@spelled()
def _frac(context: Context, input: Node) -> Node:
    return input - own(context, "trunc", input)


@spelled("sign", "sgn")
def _sign(context: Context, input: Node) -> Node:
    """That of NaN is 0."""
    return own(context, "sign", own(context, "nan_to_num", input))


@spelled("logit", "special.logit")
def _logit(context: Context, input: Node, eps: Node | None = None) -> Node:
    p = input if eps is None else own(context, "clip", input, eps, 1 - eps)
    return own(context, "log", p / (1 - p))


@spelled("xlogy", "special.xlogy")
def _xlogy(context: Context, input: Node, other: Node) -> Node:
    is_zero = own(context, "equal", input, 0) & ~own(context, "isnan", other)
    return where(is_zero, bare(0), input * own(context, "log", other))


@spelled("addmm", "baddbmm")
def _addmm(
    context: Context, input: Node, mat1: Node, mat2: Node, *, beta: Node | None = None, alpha: Node | None = None
) -> Node:
    """Where beta is 0 the input is not read, so it may be uninitialised."""
    product = _scaled(mat1 @ mat2, alpha)
    return product if beta is not None and not context.force(beta).any() else _scaled(input, beta) + product


@spelled()
def _einsum(context: Context, equation: str, *operands: Value) -> Node:
    return own(context, "einsum", equation, *(listed(operands) if "," in equation else operands))


@spelled()
def _logdet(context: Context, input: Node) -> Node:
    sign, magnitude = own(context, "slogdet", input)
    return where(sign < 0, bare(math.nan), magnitude)


@spelled()
def _tensordot(context: Context, a: Node, b: Node, dims: Value = 2) -> Node:
    return own(context, "tensordot", a, b, dims)


@spelled("linalg.svd")
def _svd(context: Context, A: Node, full_matrices: bool = True) -> Value:
    return own(context, "svd", A, full_matrices)


class Solution(NamedTuple):
    solution: Node


@spelled("linalg.lstsq")
def _lstsq(context: Context, A: Node, B: Node) -> Solution:
    return Solution(own(context, "lstsq", A, B)[0])


@spelled("linalg.solve")
def _solve(context: Context, A: Node, B: Node) -> Node:
    """A B that could be a matrix or a stack of vectors is the latter."""
    if B.shape == A.shape[:-1]:
        return own(context, "squeeze", own(context, "solve", A, own(context, "expand_dims", B, -1)), -1)
    return own(context, "solve", A, B)


@spelled("linalg.matrix_rank")
def _matrix_rank(context: Context, A: Node) -> Node:
    return own(context, "matrix_rank", A)


@spelled("cross")
def _cross_along(context: Context, input: Node, other: Node, dim: int) -> Node:
    return own(context, "cross", input, other, axis=dim)


@spelled("linalg.cross")
def _cross(context: Context, input: Node, other: Node, *, dim: int = -1) -> Node:
    return own(context, "cross", input, other, axis=dim)
