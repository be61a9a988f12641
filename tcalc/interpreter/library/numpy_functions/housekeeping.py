"""What a script does around its arithmetic: assertions, seeds and settings."""

from __future__ import annotations

from tcalc.dtypes import DType
from tcalc.errors import DTypeError, Refuted
from tcalc.graph.node import Node
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.values import Module, Value, describe
from tcalc.libraries.mutable import Sharing
from tcalc.libraries.table import under
from tcalc.ops.leaves import bare
from tcalc.ops.reduce.reductions import count_nonzero, isclose
from tcalc.ops.reduce.statistics import array_equal
from tcalc.ops.registry import Context
from tcalc.ops.shape.axes import broadcast_arrays

_PYTORCHS_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    **dict.fromkeys(("float32", "complex64"), (1.3e-6, 1e-5)),
    **dict.fromkeys(("float64", "complex128"), (1e-7, 1e-7)),
}


@under("numpy.testing.")
def _assert_allclose(
    context: Host, actual: Node, desired: Node, rtol: float = 1e-7, atol: float = 0, *, err_msg: str = ""
) -> None:
    if actual.shape and desired.shape and actual.shape != desired.shape:
        raise Refuted(f"this assertion is false: the shapes are {actual.shape} and {desired.shape}")
    _assert_close_everywhere(context, isclose(actual, desired, rtol, atol, True), err_msg)


@under("numpy.testing.")
def _assert_array_equal(context: Host, actual: Node, desired: Node, *, err_msg: str = "") -> None:
    got, wanted = broadcast_arrays(actual, desired)
    if not context.force(array_equal(got, wanted, True)):
        raise Refuted("this assertion is false", hint=err_msg)
    _assert_allclose(context, actual, desired, err_msg=err_msg)


@under("torch.testing.")
def _assert_close(
    context: Host, actual: Node, expected: Node, *, rtol: float | None = None, atol: float | None = None
) -> None:
    if (actual.shape, actual.dtype.concrete) != (expected.shape, expected.dtype.concrete):
        raise Refuted(f"this assertion is false: {describe(actual)} is compared with {describe(expected)}")
    if (rtol is None) != (atol is None):
        raise DTypeError("assert_close takes both rtol and atol, or neither")
    if rtol is None:
        rtol, atol = _PYTORCHS_TOLERANCES.get(actual.dtype.name, (0, 0))
    _assert_close_everywhere(context, isclose(actual, expected, rtol, atol or 0), "")


def _assert_close_everywhere(context: Host, close: Node, hint: str) -> None:
    context.assertions += 1
    if wrong := int(context.force(count_nonzero(~close))):
        raise Refuted(f"this assertion is false for {wrong:,} of {close.size:,} elements", hint=hint)


@under("numpy.", "torch.")
def _set_printoptions(
    context: Context,
    precision: Value = None,
    *,
    suppress: Value = None,
    threshold: Value = None,
    linewidth: Value = None,
    sci_mode: Value = None,
) -> None:
    context.notify("set_printoptions changes nothing here; --precision sets the digits")


@under("numpy.random.", "torch.manual_seed")
def _seed(context: Host, seed: int | None = None) -> None:
    context.notify("the random numbers are tcalc's own, so a seed repeats them but does not give NumPy's or PyTorch's")
    if seed is not None:
        context.reseed(abs(seed))


@under("numpy.random.", "numpy.random.RandomState")
def _default_rng(context: Host, seed: int | None = None) -> Module:
    if seed is not None:
        _seed(context, seed)
    return Module("numpy.random")


@under("numpy.")
def _dtype(dtype: DType) -> Value:
    return dtype


@under("numpy.", "torch.is_complex", sharing=Sharing.PYTHON)
def _iscomplexobj(x: Node) -> Node:
    return bare(x.dtype.kind == "c")
