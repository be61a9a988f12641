"""The CUDA with which a thread finds its place and moves its elements. Their names are those of `threads.h`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from tcalc.dtypes import DType
from tcalc.engine.gpu.cuda.geometry import Keeps
from tcalc.engine.kernels import scalar_code
from tcalc.engine.kernels.scalar_code import memory_type

Way = Literal["fixed", "packed", "dense", "spaced", "staged"]
"""Along a row an operand stays the same; is contiguous and aligned for one load of all lanes; is only contiguous; has
any step; or goes through shared memory."""
_WORDS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned", 8: "uint2", 16: "uint4"}


def preamble(**defines: object) -> str:
    lines = [f"#define {name} {text}" for name, text in defines.items()]
    return "\n".join([*lines, header("common.h")])


def header(name: str) -> str:
    return scalar_code.header(f"../gpu/cuda/{name}")


def word_type(size: int) -> str:
    return _WORDS[min(size, max(_WORDS))]


def magic(divisor: int) -> int:
    """For `tc_divided`."""
    shift = (divisor - 1).bit_length()
    return shift << 32 | (((1 << shift) - divisor) << 32) // divisor + 1


class AxisGroups(NamedTuple):
    """How many belong to the batch and to the rows. One more is the last."""

    batch: int
    rows: int

    @property
    def last(self) -> int:
        return self.batch + self.rows


class Access(NamedTuple):
    """How a kernel gets at an operand, whose address is the word of the same name."""

    name: str
    dtype: DType
    way: Way
    strides: str
    """The words for them start with this. Operands that lie alike share them, and so the arithmetic."""
    keeps: Keeps | None = None
    """For what is folded. A side that it reduces is indexed by the block, and not by the element."""
    counts: bool = False
    """Its elements are their own positions."""
    is_shared: bool = False
    """All rows have the same."""

    def stride(self, axis: int) -> str:
        return f"given.{self.strides}_{axis}"

    def address(self, indices: Mapping[int, str]) -> str:
        moves = "".join(f" + {index} * {self.stride(axis)}" for axis, index in indices.items())
        return f"({memory_type(self.dtype)} *)given.{self.name}{moves}"

    def step(self, axes: AxisGroups) -> str:
        step = "1" if self.way in ("packed", "dense") else self.stride(axes.last)
        return f"const {'int' if step == '1' else 'long long'} {self.name}_step = {step};"

    def pointer(self, axes: AxisGroups, slot: str = "row_block") -> Iterator[str]:
        """To the start of this thread's row, or of its `slot` where the rows are reduced."""
        indices = {axis: f"i{axis}" for axis in range(axes.batch if self.keeps and not self.keeps.rows else axes.last)}
        if len(indices) < axes.last:
            indices[axes.last - 1] = slot
        yield f"{memory_type(self.dtype)} *const {self.name} = {self.address(indices)};"
        yield self.step(axes)

    def stage(self, axes: AxisGroups) -> Iterator[str]:
        corner = self.address({axis: f"i{axis}" for axis in range(axes.batch)})
        yield self.step(axes)
        yield f"TC_STAGE({memory_type(self.dtype)}, {self.name}, {corner}, {self.stride(axes.batch)})"

    def element(self, address: str) -> str:
        kind = memory_type(self.dtype)
        return f"({kind})((unsigned long long)({address}) / sizeof({kind}))" if self.counts else f"__ldg({address})"

    def store(self, column: str, value: str) -> str:
        return f"__stcs({self.name} + ({column}) * {self.name}_step, ({memory_type(self.dtype)})({value}));"


def moved(verb: Literal["READ", "WRITE"], accesses: list[Access], lanes: int, *, is_ragged: bool) -> Iterator[str]:
    """The elements of one turn, between memory and the arrays that hold them."""
    for each in accesses:
        if each.way == "packed":
            yield f"TC_{verb}_PACKED({word_type(lanes * each.dtype.itemsize)}, {each.name})"
        else:
            yield f"TC_{verb}({each.name})"
    if is_ragged and (cut := [f"TC_{verb}_ONE({each.name}, e);" for each in accesses if each.way == "packed"]):
        yield f"TC_CUT_RUN({' '.join(cut)})"


def unravelled(name: str, number: str, digits: list[tuple[str, str]]) -> Iterator[str]:
    """Defines the digits of a number. Each comes with the word for its base, the fastest last."""
    yield f"unsigned {name} = {number};"
    for digit, base in digits[:0:-1]:
        yield f"const unsigned {digit}_rest = tc_divided({name}, given.{base}_magic);"
        yield f"const int {digit} = {name} - {digit}_rest * (unsigned)given.{base}; {name} = {digit}_rest;"
    yield f"const int {digits[0][0]} = {name};"
