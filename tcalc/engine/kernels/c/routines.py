"""C for what is no fused region, and slow in NumPy: searches, scattered sums, and stacks of tiny matrices."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tcalc.dtypes import FLOAT64, Array, DType, Shape, dtype_of
from tcalc.engine.kernels import compiler
from tcalc.engine.kernels.library import HostLibrary
from tcalc.engine.kernels.scalar_code import header, memory_type
from tcalc.engine.plan.region import Region
from tcalc.engine.run.tiles import Kernel

_MOST_LANES, _LARGEST_ELIMINATED = 64, 16
_ADD_ROW = """
if (out_step{last} == 1 && x_step{last} == 1) {{
    #pragma omp simd
    for (long long j = 0; j < n{last}; j++) out[j] += x[j];
}} else for (long long j = 0; j < n{last}; j++) out[j * out_step{last}] += x[j * x_step{last}];"""

# Rows that are contiguous get a loop of their own, whose moves are vectors.
_MULTIPLY = """
#define ROW(step, move) if (step == 1) {{ enum {{ s = 1 }}; LANES move; }} \\
    else {{ const long long s = step; LANES move; }}
#define LANES _Pragma("omp simd") for (int j = 0; j < {n}; j++)
{kind} right[{k}][{n}];
for (int p = 0; p < {k}; p++) ROW(b_step{columns}, right[p][j] = b[j * s + p * b_step{inner}])
for (int i = 0; i < {m}; i++) {{
    {kind} total[{n}] = {{0}};
    _Pragma("GCC unroll 16") for (int p = 0; p < {k}; p++) {{
        const {kind} left = a[i * a_step{rows} + p * a_step{inner}];
        LANES total[j] += left * right[p][j];
    }}
    ROW(out_step{columns}, out[i * out_step{rows} + j * s] = total[j])
}}"""


class CompiledLibrary(HostLibrary):
    """But for `gauss_jordan` it gives the bits of `HostLibrary`, whose code it also uses where it has no C."""

    def searchsorted(self, table: Array, values: Array, side: str) -> Array:
        numbers = int(table.searchsorted(np.nan)) if table.dtype.kind == "f" else table.size
        fits = numbers and values.size >= _MOST_LANES and table.dtype.kind in "fiu"
        if not (fits and (search := _routine("SEARCH", dtype_of(table), IS_RIGHT=int(side == "right")))):
            return np.searchsorted(table, values, side)  # type: ignore[call-overload]
        for_nan = table.size if side == "right" else numbers
        search(table, values, out := np.empty(values.shape, np.int64), numbers, values.size, for_nan)
        return out

    def polynomial(self, x: Array, coefficients: Sequence[float]) -> Array:
        if not (x.size >= _MOST_LANES and (horner := _routine("POLYNOMIAL", dtype_of(x)))):
            return super().polynomial(x, coefficients)
        horner(np.array(coefficients, x.dtype), x, out := np.empty(x.shape, x.dtype), len(coefficients) - 1, x.size)
        return out

    def sparse_product(self, values: Array, matrix: Array, rows: Array, columns: Array, height: int) -> Array:
        width, fits = matrix.shape[1], values.dtype == matrix.dtype and values.dtype.kind == "f"
        if not (fits and (add := _routine("SPARSE_PRODUCT", dtype_of(values), WIDTH=int(width == 1)))):
            return super().sparse_product(values, matrix, rows, columns, height)
        add(out := np.zeros((height, width)), values, matrix, rows, columns, values.size, width)
        return out

    def gauss_jordan(self, a: Array) -> tuple[Array, Array | None]:
        if not (eliminate := _eliminator(a)):
            return super().gauss_jordan(a)
        eliminate(a, inverses := np.empty(a.shape), determinants := np.empty(a.shape[:-2]), determinants.size)
        return inverses, determinants

    def has_determinants(self, a: Array) -> bool:
        return _eliminator(a) is not None

    def add_at(self, out: Array, index: Array, x: Array, axis: int) -> None:
        spread = (..., None) if axis == x.ndim - 1 else ...
        if adder := _adder(dtype_of(x), x[spread].ndim, axis, axis == x.ndim - 1):
            _call(adder, x[spread].shape, [out[spread], x[spread]], np.ascontiguousarray(index, np.int64))
        else:
            super().add_at(out, index, x, axis)

    def add_overlapping(self, out: Array, x: Array, axes: range) -> None:
        if adder := _adder(dtype_of(x), x.ndim, None, False):
            _call(adder, x.shape, [out, x])
        else:
            super().add_overlapping(out, x, axes)


COMPILED = CompiledLibrary()


def _eliminator(a: Array) -> Callable[..., None] | None:
    order = a.shape[-1]
    fits = a.dtype == np.float64 and order <= _LARGEST_ELIMINATED and a.size >= _MOST_LANES * order**2
    return _routine("GAUSS_JORDAN", FLOAT64, N=order) if fits else None


@functools.cache
def _routine(name: str, dtype: DType, **defines: int) -> Callable[..., None] | None:
    """One of routines.h, or None if it cannot be built. It takes numbers, and arrays, which it makes contiguous."""
    lines = [f"#define {word} {text}" for word, text in {name: 1, "T": memory_type(dtype), **defines}.items()]
    try:
        function = compiler.load("\n".join([*lines, header("c/routines.h")]))
    except compiler.BuildError:
        return None

    def call(*operands: Array | int) -> None:
        held = [each if isinstance(each, int) else np.ascontiguousarray(each) for each in operands]
        words = [each if isinstance(each, int) else compiler.address_of(each) for each in held]
        function(struct.pack(f"{len(words)}q", *words), None, None)

    return call


@functools.cache
def _adder(dtype: DType, rank: int, indexed: int | None, is_scalar: bool) -> Callable[..., None] | None:
    if dtype.kind not in "fiu" or dtype.is_half:
        return None
    # Unsigned sums wrap around, which for signed ones C leaves undefined.
    kinds = {"out": "double" if dtype.kind == "f" else "unsigned long long", "x": memory_type(dtype)}
    body = "*out += *x;" if is_scalar else _ADD_ROW.format(last=rank - 1)
    try:
        return compiler.load(_nest(kinds, rank, rank - 1, body, indexed))
    except compiler.BuildError:
        return None


def tiny_product_kernel(region: Region) -> Kernel:
    """A call of BLAS takes longer than multiplying two such matrices. Raises a `BuildError` if it cannot be built."""
    dtype, rank, (m, n, k) = region.outputs[0].dtype, len(region.shape), region.shape[-3:]
    body = _MULTIPLY.format(kind=memory_type(dtype), m=m, n=n, k=k, rows=rank - 3, columns=rank - 2, inner=rank - 1)
    function = compiler.load(_nest(dict.fromkeys(["out", "a", "b"], memory_type(dtype)), rank, rank - 3, body))

    def run(shape: Shape, inputs: list[Array], outputs: list[Any]) -> None:
        if outputs[0] is None:
            outputs[0] = np.empty((*shape[:-1], 1), dtype.storage)
        _call(function, shape, [outputs[0], *inputs])

    return lambda: run


def _nest(kinds: dict[str, str], rank: int, loops: int, body: str, indexed: int | None = None) -> str:
    """Loops over the first axes of some arrays, around a body that has a pointer to each.

    Along the axis that is `indexed`, the first array is walked in the order of an index.
    """
    lines = [
        "void kernel(const long long *arguments, const long long *index, void *unused) {",
        *(f"const long long n{axis} = *arguments++;" for axis in range(rank)),
    ]
    for name, kind in kinds.items():
        lines.append(f"{kind} *const {name}_start = ({kind} *)*arguments++;")
        lines += [f"const long long {name}_step{axis} = *arguments++;" for axis in range(rank)]
    lines += [*(f"for (long long i{axis} = 0; i{axis} < n{axis}; i{axis}++)" for axis in range(loops)), "{"]
    for at, (name, kind) in enumerate(kinds.items()):
        counts = [f"index[i{axis}]" if axis == indexed and not at else f"i{axis}" for axis in range(loops)]
        moves = "".join(f" + {count} * {name}_step{axis}" for axis, count in enumerate(counts))
        lines.append(f"{kind} *const {name} = {name}_start{moves};")
    return "\n".join([*lines, body, "}}"])


def _call(function: Callable[..., None], shape: Shape, arrays: Sequence[Array], index: Array | None = None) -> None:
    arguments = list(shape)
    for array in arrays:
        arguments.append(array.ctypes.data)
        arguments += [step // array.itemsize * (n > 1) for n, step in zip(array.shape, array.strides, strict=True)]
    function(struct.pack(f"{len(arguments)}q", *arguments), None if index is None else index.ctypes.data, None)
