"""The loops over the lanes of one block: the part of a kernel that the compiler turns into SIMD instructions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

from tcalc.dtypes import FLOAT16, FLOAT32
from tcalc.engine.kernels import scalar_code
from tcalc.engine.kernels.c import vector_math
from tcalc.engine.kernels.scalar_code import definition, memory_type, value_type
from tcalc.engine.plan.region import Region
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise

SIMD = "TC_EACH_LANE"
# By source and target. Compilers do not vectorise these into the CPU's instructions, so blocks.h does.
_BLOCK_CONVERSIONS = {(FLOAT16, FLOAT32): "TC_WIDEN_BLOCK", (FLOAT32, FLOAT16): "TC_NARROW_BLOCK"}

Stores = Sequence[tuple[str, int]]
"""Each is a place in C, and the value that goes there."""


class _Form(NamedTuple):
    """The statements that define a value in one lane."""

    text: str
    calls_libm: bool = False


def _forms(region: Region, value: int, source: str) -> tuple[_Form, _Form]:
    """A fast path, which may set `unusual`, and the full form. With a `source`, the value is read from there."""
    step = region.instructions[value]
    is_costly = step.op.cost > Elementwise.CHEAP
    general = _Form(definition(region, value, source), is_costly and not source)
    operand = region.operand_dtype(step) if step.args else step.dtype
    forms = vector_math.replacement(step) or (isinstance(step.op, Elementwise) and step.op.c_quick.get(operand.name))
    if source or not forms:
        return general, general
    expression, holds = (scalar_code.instantiated(region, value, form) for form in forms)
    quick = definition(region, value, expression)
    if not holds:
        return _Form(quick), _Form(quick)
    # Both sides are computed before the choice: a call inside a branch would not vectorise.
    slow = scalar_code.instantiated(region, value, step.op.c[operand.kind])
    both = f"const {value_type(step.dtype)} quick{value} = {expression}, slow{value} = {slow};"
    full = both + definition(region, value, f"({holds}) ? quick{value} : slow{value}")
    return _Form(f"{quick} unusual |= !({holds});"), _Form(full, is_costly)


def block(region: Region, values: Mapping[int, str], stores: Stores) -> Iterator[str]:
    """Computes the lanes of one block: on the ops' fast paths, and again in full if one of those did not hold.

    `values` gives for each the expression that reads it, or nothing if it is to be computed.
    """
    quick, full = {}, {}
    for value, source in sorted(values.items()):
        quick[value], full[value] = _forms(region, value, source)
    read = {value for value, source in values.items() if source}
    yield "{"
    if quick != full:
        yield "short misses[LANES], missed = 0;"
        yield from _lane_loops(region, quick, read, stores, counts_misses=True)
        yield "for (int l = 0; l < LANES; l++) missed |= misses[l]; if (missed)"
    yield from ("{", *_lane_loops(region, full, read, stores), "}}")


def uniform(region: Region, value: int, source: str = "") -> Iterator[str]:
    """Defines a value that is the same in all lanes. libm's scalar functions round otherwise than its vector ones."""
    step = region.instructions[value]
    quick, full = _forms(region, value, source)
    if not full.calls_libm:
        yield full.text
        return
    yield f"{value_type(step.dtype)} uniform{value}; {{ int unusual = {int(quick == full)};"
    if quick != full:
        yield f"{{ {quick.text} uniform{value} = v{value}; }}"
    yield "if (unusual) {"
    yield f"{value_type(step.dtype)} lanes{value}[TC_PARTIALS];"
    yield from _own_loop(region, value, full.text, dict.fromkeys(step.args, False), "TC_PARTIALS")
    yield f"TC_OPAQUE(lanes{value}); uniform{value} = lanes{value}[0]; }} }}"
    yield definition(region, value, f"uniform{value}")


def _own_loop(region: Region, value: int, text: str, in_lanes: Mapping[int, bool], count: str) -> Iterator[str]:
    """A loop with nothing but one call of libm always gets the same vector variant of it, and so the same bits."""
    kinds = {at: value_type(region.instructions[at].dtype) for at in (*in_lanes, value)}
    loop = f"TC_VECTOR_LOOP({count})"
    yield "{"
    for arg, is_there in in_lanes.items():
        if not is_there:
            yield f"{kinds[arg]} lanes{arg}[{count}]; {loop} lanes{arg}[l] = v{arg};"
        yield f"TC_OPAQUE(lanes{arg});"
    operands = "".join(f"const {kinds[arg]} v{arg} = lanes{arg}[l];" for arg in in_lanes)
    yield f"{loop} {{ {operands} {text} lanes{value}[l] = v{value}; }} }}"


def _lane_loops(
    region: Region, forms: Mapping[int, _Form], read: set[int], stores: Stores, *, counts_misses: bool = False
) -> Iterator[str]:
    """One loop, unless steps that take a whole block cut it into several, with arrays between them."""
    steps = region.instructions
    args = {value: () if value in read else steps[value].args for value in forms}
    cuts: dict[int, list[str]] = {}
    loop_of: dict[int, int] = {}
    """A cut follows the loop of its number."""
    for value, form in forms.items():
        step = steps[value]
        if form.calls_libm:
            cuts[value] = list(_own_loop(region, value, form.text, {arg: arg in forms for arg in step.args}, "LANES"))
        elif step.op is CONVERT and args[value] and step.args[0] in forms and __cpu_features__.get("F16C"):
            macro = _BLOCK_CONVERSIONS.get((steps[step.args[0]].dtype, step.dtype))
            cuts |= {value: [f"{macro}(lanes{step.args[0]}, lanes{value});"]} if macro else {}
        waits = [loop_of[arg] + (arg in cuts and value not in cuts) for arg in args[value] if arg in forms]
        loop_of[value] = max(waits, default=0)
    last = max((loop_of[value] + (value in cuts) for value in forms), default=0)
    if cuts:
        yield from (f"{memory_type(steps[value].dtype)} lanes{value}[LANES];" for value in forms)
    for loop in range(last + 1):
        own = [value for value in forms if loop_of[value] == loop and value not in cuts]
        used = [arg for value in own for arg in args[value]] + [value for _, value in stores if loop == last]
        yield f"{SIMD} {{ int unusual = 0;"
        for value in sorted(set(used).intersection(forms).difference(own)):
            yield f"const {value_type(steps[value].dtype)} v{value} = lanes{value}[l];"
        yield from (forms[value].text for value in own)
        if loop == last:
            yield from (f"{place} = v{value};" for place, value in stores)
        else:
            yield from (f"lanes{value}[l] = v{value};" for value in own)
        if counts_misses:
            yield f"misses[l] {'|=' if loop else '='} unusual;"
        yield "}"
        for value, lines in cuts.items():
            if loop_of[value] == loop:
                yield from lines
