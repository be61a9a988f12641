"""Discrete Fourier transforms, composed from the complex one along one axis. A CPU has real ones too."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tcalc.dtypes import dtype_of
from tcalc.errors import DTypeError, ShapeError
from tcalc.graph.broadcasting import Axes, checked_axes, checked_axis
from tcalc.graph.kinds import Call, Library
from tcalc.graph.node import Node, Operand
from tcalc.ops.pointwise.arithmetic import quotient
from tcalc.ops.pointwise.complex_numbers import conj, real
from tcalc.ops.pointwise.elementwise import cast, quicker_on_cpu, require_kind
from tcalc.ops.pointwise.logic import equal, where
from tcalc.ops.registry import Family
from tcalc.ops.shape.creation import counting, counting_along
from tcalc.ops.shape.repeating import roll
from tcalc.ops.shape.views import place, resized, take_range

family = Family("Fourier transforms")

_OPPOSITE_NORMS = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _compute(name: str, xp: Library, x: Any, axis: int, **options: Any) -> Any:
    transform = partial(getattr(xp.fft, name), axis=axis, **options)
    if isinstance(x, np.ndarray) and x.real.itemsize == 4:
        # NumPy widens some of these itself, but more slowly. Nothing overflows in double precision.
        wide = x.astype(dtype_of(x).accumulator.storage)
        return transform(wide, out=None if "rfft" in name else wide)
    result = transform(x)
    if xp.isfinite(result).all():
        return result
    # A partial sum can overflow where the result does not.
    room = 2.0 ** (2 * x.shape[axis].bit_length())
    again = transform(x * (1 / room))
    for part in (again.real, again.imag) if again.dtype.kind == "c" else (again,):
        part *= room
    return xp.where(xp.isfinite(result), result, again)


def _transform(name: str) -> Call:
    return Call(
        name,
        along_axis=True,
        compute=partial(_compute, name),
        # The matrix of the transform is its own transpose.
        adjoint=lambda g, node, _: node.op.node([g], node.shape, node.dtype, **node.params),
    )


FFT, IFFT = _transform("fft"), _transform("ifft")
_RFFT, _IRFFT = (Call(name, compute=partial(_compute, name), over="axis") for name in ("rfft", "irfft"))


def _transformed(op: Call, x: Node, n: int | None, axis: int, norm: str | None) -> Node:
    axis = checked_axis(axis, x.ndim)
    n = x.shape[axis] if n is None else n
    if n < 1:
        raise ShapeError(f"a Fourier transform needs at least one point, and got {n}")
    if norm not in _OPPOSITE_NORMS:
        raise DTypeError('the norm of a Fourier transform must be "backward", "ortho" or "forward"')
    x = cast(take_range(x, axis, range(min(n, x.shape[axis]))), quotient(x.dtype).complex)
    x = place(x, tuple(map(range, x.shape)), resized(x.shape, axis, n))
    return op.node([x], x.shape, x.dtype, axis=axis, norm=norm)


def _is_own_mirror(half: Node, n: int, axis: int) -> Node:
    """Marks frequency 0 and the Nyquist frequency, where the spectrum of a real signal is real."""
    frequency = counting_along(half.shape, axis)
    return equal(frequency, 0) | equal(frequency, n / 2)


@family.function(
    "The discrete Fourier transform of x, cut or padded with zeros to n points.", example="fft([1, 2, 0, 0])"
)
def fft(x: Node, n: int | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return _transformed(FFT, x, n, axis, norm)


@family.function("The inverse of fft.", example="ifft([4, 0, 2, 0])")
def ifft(x: Node, n: int | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return _transformed(IFFT, x, n, axis, norm)


@family.function("The fft of a real x, without the negative frequencies.", example="rfft([1, 2, 0, 0])")
def rfft(x: Node, n: int | None = None, axis: int = -1, norm: str | None = None) -> Node:
    require_kind("the transform of a real signal", x.dtype, "biuf", [x])
    whole, axis = fft(x, n, axis, norm), checked_axis(axis, x.ndim)
    half = take_range(whole, axis, range(whole.shape[axis] // 2 + 1))
    plain = where(_is_own_mirror(half, whole.shape[axis], axis), real(half), half)
    if not x.size:
        return plain
    signal = cast(x, half.dtype.real)
    return quicker_on_cpu(plain, _RFFT.node([signal], half.shape, half.dtype, axis=axis, n=n, norm=norm))


@family.function(
    "The inverse of rfft: a real signal of n points, by default an even number.", example="irfft([4, 0, 2])"
)
def irfft(x: Node, n: int | None = None, axis: int = -1, norm: str | None = None) -> Node:
    axis = checked_axis(axis, x.ndim)
    n = 2 * (x.shape[axis] - 1) if n is None else n
    half = cast(take_range(x, axis, range(min(n // 2 + 1, x.shape[axis]))), quotient(x.dtype).complex)
    # The negative frequencies would add the conjugate of what the positive ones give.
    plain = 2 * real(ifft(where(_is_own_mirror(half, n, axis), real(half) / 2, half), n, axis, norm))
    if not half.size:
        return plain
    return quicker_on_cpu(plain, _IRFFT.node([half], plain.shape, plain.dtype, axis=axis, n=n, norm=norm))


@family.function("The real fft of a Hermitian signal, of which x is the first half.", example="hfft([1, 2, 3])")
def hfft(x: Node, n: int | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return irfft(conj(x), n, axis, _OPPOSITE_NORMS.get(norm, norm))


@family.function("The inverse of hfft.", example="ihfft([8, -2, 0, -2])")
def ihfft(x: Node, n: int | None = None, axis: int = -1, norm: str | None = None) -> Node:
    return conj(rfft(x, n, axis, _OPPOSITE_NORMS.get(norm, norm)))


def _define_for_several_axes(
    name: str, summary: str, default: Axes, each: Callable[..., Node], last: Callable[..., Node]
) -> None:
    @family.function(summary, example=f"{name}(eye(2))", name=name)
    def over_several(x: Node, s: Axes = None, axes: Axes = default, norm: str | None = None) -> Node:
        if axes is None:
            axes = tuple(range(-(x.ndim if s is None else len(s)), 0))
        if s is not None and len(s) != len(axes):
            raise ShapeError(f"there are {len(s)} lengths for {len(axes)} axes", operands=(1, 2))
        if not axes and last is not each:
            raise ShapeError("the transform of a real signal needs at least one axis", operands=[0])
        axes = tuple(checked_axis(axis, x.ndim) for axis in axes)
        lengths = [x.shape[at] if n == -1 else n for n, at in zip(s or [None] * len(axes), axes, strict=True)]
        steps = list(zip([each] * (len(axes) - 1) + [last], lengths, axes, strict=False))
        # The real end of the work comes first in one direction, and last in the other.
        for transform, n, axis in steps if last is irfft else reversed(steps):
            x = transform(x, n, axis, norm)
        return x


for _each, _last in (fft, fft), (ifft, ifft), (fft, rfft), (ifft, irfft):
    _name = _last.__name__
    _summary = f"{_name} over several axes, by default all, with the lengths s."
    _define_for_several_axes(f"{_name}n", _summary, None, _each, _last)
    _define_for_several_axes(f"{_name}2", f"{_name}n over the last two axes.", (-2, -1), _each, _last)


def _frequencies(cycles: Node, n: int, d: Operand) -> Node:
    if n < 1:
        raise ShapeError(f"a Fourier transform needs at least one point, and got {n}", operands=[0])
    return cycles / n / d


@family.function(
    "The frequency of each element of an fft of n points that are d apart.", example="fftfreq(4, 0.5)", ignores="device"
)
def fftfreq(n: int, d: Operand = 1.0) -> Node:
    index = counting(n)
    return _frequencies(where(index < n / 2, index, index - n), n, d)


@family.function("The same for rfft.", example="rfftfreq(4, 0.5)", ignores="device")
def rfftfreq(n: int, d: Operand = 1.0) -> Node:
    return _frequencies(counting(n // 2 + 1), n, d)


def _shifted(x: Node, axes: Axes, direction: int) -> Node:
    axes = checked_axes(axes, x.ndim)
    return roll(x, tuple(direction * (x.shape[axis] // 2) for axis in axes), axes)


@family.function("A spectrum with frequency 0 moved to the middle.", example="fftshift(fftfreq(4))")
def fftshift(x: Node, axes: Axes = None) -> Node:
    return _shifted(x, axes, 1)


@family.function("The inverse of fftshift.", example="ifftshift([-2, -1, 0, 1, 2])")
def ifftshift(x: Node, axes: Axes = None) -> Node:
    return _shifted(x, axes, -1)
