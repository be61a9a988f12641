"""Questions about dtypes: their limits, their kinds, and how they promote."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tcalc.dtypes import DTYPES, FLOAT32, DType, promote
from tcalc.errors import DTypeError
from tcalc.float_formats import FLOAT_FORMATS
from tcalc.graph.node import Node
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.casts import Format, family
from tcalc.ops.pointwise.elementwise import cast

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    bits: Node
    eps: Node
    max: Node
    min: Node
    smallest_normal: Node
    smallest_subnormal: Node
    tiny: Node
    resolution: Node
    precision: Node
    nmant: Node


class IntegerInfo(NamedTuple):
    bits: Node
    max: Node
    min: Node


@family.function(
    "The limits of a float format: .eps, .max, .min, .tiny, .smallest_subnormal, .bits and others.",
    example="finfo(float16)[2]",
)
def finfo(dtype: Format) -> FloatInfo:
    name, held_in = (dtype.real.name, dtype.real) if isinstance(dtype, DType) else (dtype, FLOAT32)
    if not (form := FLOAT_FORMATS.get(name)):
        raise DTypeError(f"finfo takes a float dtype, not {dtype}", hint="for integers there is iinfo")
    eps, tiny = 2.0**-form.mantissa_bits, 2.0**form.min_exponent
    digits, lowest = int(-math.log10(eps)), -form.largest if form.mantissa_bits else tiny
    limits = (cast(float(value), held_in) for value in (eps, form.largest, lowest, tiny, tiny * eps, tiny, 10**-digits))
    return FloatInfo._make([bare(form.bits), *limits, bare(digits), bare(form.mantissa_bits)])


@family.function("The limits of an integer dtype: .bits, .max and .min.", example="iinfo(int8)")
def iinfo(dtype: DType) -> IntegerInfo:
    if not dtype.is_integer:
        raise DTypeError(f"iinfo takes an integer dtype, not {dtype}", hint="for floats there is finfo")
    ends = np.iinfo(dtype.storage)
    return IntegerInfo(bare(ends.bits), bare(ends.max), bare(ends.min))


@family.function(
    "The dtype that these tensors or dtypes promote to.",
    example="result_type(int8, uint8) == int16",
    aliases="promote_types",
)
def result_type(*operands: DType | Node) -> DType:
    if not operands:
        raise DTypeError("result_type needs a tensor or a dtype")
    return promote(*(each.dtype if isinstance(each, Node) else each for each in operands)).concrete


@family.function("Whether one dtype promotes to another.", example="[can_cast(int8, int16), can_cast(int8, uint8)]")
def can_cast(source: DType | Node, to: DType) -> Node:
    return bare(result_type(source, to) is to)


@family.function(
    'Whether a dtype is of a kind, such as "integral" or "real floating", or of any in a tuple.',
    example='isdtype(int8, "integral")',
)
def isdtype(dtype: DType, kind: list[str]) -> Node:
    if unknown := [name for name in kind if name not in _KINDS and name not in DTYPES]:
        raise DTypeError(f'"{unknown[0]}" is no kind of dtype', hint=f"the kinds are {', '.join(_KINDS)}")
    return bare(any(dtype.kind in _KINDS.get(name, "") or name == dtype.name for name in kind))
