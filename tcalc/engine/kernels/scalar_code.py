"""A region's arithmetic as scalar C. The CPU's loops and the GPU's threads are both wrapped around this text.

Instruction `i` is the variable `v<i>`. The text is made of the ops' own templates and of numbers: constants arrive at
run time, and nothing that a user wrote gets into it.
"""

from __future__ import annotations

import math
import os
from functools import cache
from string import Template
from typing import Any

import numpy as np

from tcalc.dtypes import FLOAT32, Array, DType
from tcalc.engine.plan.region import Region
from tcalc.graph.kinds import Reduction, Scan
from tcalc.ops.leaves import CONSTANT
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise, is_in_c

WIDEST = 16
"""The most bytes that an element has."""
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}


def memory_type(dtype: DType) -> str:
    if dtype.kind == "c":
        return memory_type(dtype.real) + "2"
    if dtype.kind == "f" and not dtype.is_half:
        return "float" if dtype.itemsize == 4 else "double"
    return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_INTEGERS[dtype.itemsize]}"


def value_type(dtype: DType) -> str:
    """Booleans and half types are kept in whole words, which saves packing them between two operations."""
    return "unsigned int" if dtype.kind == "b" or dtype.is_half else memory_type(dtype)


def has_c_form(region: Region) -> bool:
    covered = all(is_in_c(step.op, region.operand_dtype(step)) for step in region.instructions if step.args)
    return covered and not any(output.fold and output.dtype.kind == "c" for output in region.outputs)


@cache
def header(name: str) -> str:
    """The text of a C file that is shipped beside this one."""
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


def helpers(region: Region) -> str:
    """The functions that the region's expressions call, after the prelude."""
    texts = {header("prelude.h"): None}
    for step in region.instructions:
        if isinstance(step.op, Elementwise):
            dtype = region.operand_dtype(step)
            texts[filled(step.op.c_helper.get(dtype.kind, ""), dtype)] = None
    return "\n".join(texts)


def constants(region: Region) -> Array:
    """`WIDEST` bytes for each instruction, which for a constant start with its value."""
    slots = np.zeros((len(region.instructions), WIDEST), np.uint8)
    for slot, step in zip(slots, region.instructions, strict=True):
        if step.op is CONSTANT:
            slot[: step.dtype.itemsize] = np.frombuffer(step.params["value"].tobytes(), np.uint8)
    return slots


def definition(region: Region, position: int, expression: str = "") -> str:
    """The statement that defines a value. A constant reads `const char *constants`; give a load its `expression`."""
    step = region.instructions[position]
    if step.op is CONSTANT:
        expression = f"*(const {memory_type(step.dtype)} *)(constants + {WIDEST * position})"
    elif step.op is CONVERT and not expression:
        operand = region.instructions[step.args[0]]
        if operand.op is CONVERT and operand.dtype.is_half and step.dtype is region.operand_dtype(operand) is FLOAT32:
            expression = f"tc_round_{operand.dtype}(v{operand.args[0]})"
        else:
            expression = converted(f"v{step.args[0]}", operand.dtype, step.dtype)
    elif not expression:
        expression = instantiated(region, position, step.op.c[region.operand_dtype(step).kind])
    return f"const {value_type(step.dtype)} v{position} = {expression};"


def instantiated(region: Region, position: int, template: str) -> str:
    """One of an op's templates, on the operands of an instruction."""
    step = region.instructions[position]
    return filled(template, region.operand_dtype(step), *(f"v{arg}" for arg in step.args))


def converted(value: str, source: DType, target: DType) -> str:
    if source is target:
        return value
    if target.kind == "c":
        parts = (f"{value}.x", f"{value}.y") if source.kind == "c" else (value,)
        x, y, *_ = *(converted(part, source.real, target.real) for part in parts), "0"
        return f"tc_{target}({x}, {y})"
    if source.kind == "c" and target.kind == "b":
        return f"(({value}.x != 0) | ({value}.y != 0))"
    if source.kind == "c":
        return converted(f"{value}.x", source.real, target)
    if source.is_half:
        value, source = f"tc_from_{source}({value})", source.wide
    if target.is_half:
        fits_float32 = source.itemsize < 4 or source is target.wide
        return f"tc_to_{target}({f'(float){value}' if fits_float32 else f'tc_round_to_odd((double){value})'})"
    return f"({value} != 0)" if target.kind == "b" else f"({value_type(target)}){value}"


def combined(fold: Reduction | Scan, dtype: DType, a: str, b: str) -> str:
    """One step of a reduction in its accumulator `dtype`."""
    if dtype.kind == "i" and not fold.selects:
        a, b = f"(unsigned long long){a}", f"(unsigned long long){b}"
    return filled(fold.c, dtype, a, b)


def identity(fold: Reduction, dtype: DType) -> str:
    value: Any = fold.identity(dtype)
    if isinstance(value, float) and math.isinf(value):
        return f"({value_type(dtype)}){'-' if value < 0 else ''}TC_INFINITY"
    return f"({value_type(dtype)}){int(value) % 2**64}ULL"


def filled(template: str, dtype: DType, *operands: str, **names: str) -> str:
    return Template(template).substitute(
        dict(zip("abcd", operands, strict=False), **names),
        T=value_type(dtype),
        U="unsigned long long" if dtype.itemsize == 8 else "unsigned int",
        N=dtype.name,
        R=value_type(dtype.real),
        C="tc_complex64" if dtype.real is FLOAT32 else "tc_complex128",
        f="f" if dtype.real is FLOAT32 else "",
    )
