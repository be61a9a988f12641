"""Names that Python and the calculator both have: `sum`, `max`, `float` and their kin."""

from __future__ import annotations

import functools

from tcalc.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, numeric
from tcalc.errors import DTypeError, ShapeError, Span
from tcalc.graph.node import Node
from tcalc.interpreter import arguments
from tcalc.interpreter.expressions import is_true, operate
from tcalc.interpreter.indexing import subscript
from tcalc.interpreter.library import dispatch
from tcalc.interpreter.library.modules import builtin
from tcalc.interpreter.ownership import python_numbers
from tcalc.interpreter.sequences import items_of
from tcalc.interpreter.state import Run
from tcalc.interpreter.values import Value, as_tensor, is_number
from tcalc.libraries.mutable import PYTORCH, Mutable
from tcalc.ops.guards import guarded
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.casts import as_unbounded, astype
from tcalc.ops.pointwise.logic import isnan
from tcalc.ops.reduce.reductions import any_
from tcalc.ops.registry import FUNCTIONS
from tcalc.ops.shape.views import reshape, take_item
from tcalc.ops.variables import detach

_TYPES = {"float": FLOAT64, "int": INT64, "bool": BOOL, "complex": COMPLEX128}


def call(run: Run, name: str, positional: list[Value], named: dict[str, Value], span: Span) -> Value:
    """Python's answer where that is meant, and else None."""
    if named or not positional:
        return None
    first, is_python = positional[0], bool(run.scope.libraries.imported)
    if name in _TYPES and len(positional) == 1:
        return _converted(run, name, first, is_python=is_python)
    if name == "round" and is_python and len(positional) == 1 and is_number(first):
        return _converted(run, "int", dispatch.call(builtin(name), positional, {}, run.host), is_python=True)
    if name == "sum" and (is_python or (len(positional) == 1 and getattr(first, "is_built", False))):
        return _sum(run, positional, span)
    if name in ("max", "min") and is_python:
        return _extreme(run, name, first if len(positional) == 1 else positional, span)
    if name in ("max", "min") and len(positional) > 1 and all(map(is_number, positional)):
        return dispatch.call(builtin(name), [positional], {}, run.host)
    return None


def _converted(run: Run, name: str, value: Value, *, is_python: bool) -> Value:
    if isinstance(value, Mutable) or (is_python and is_number(value) and value.dtype.bare):
        if (x := as_tensor(value)).size != 1:
            raise ShapeError(f"{name} takes a single number, and the shape is {x.shape}", hint="write x.astype(...)")
        x = reshape(detach(x) if name == "int" or getattr(value, "library", "") == PYTORCH else x, ())
        if name == "int" and (x.exact is not None or (x.dtype.is_integer and x.dtype.itemsize == 8)):
            return bare(int((x.exact if x.exact is not None else numeric(run.host.force(x))).item()))
        return python_numbers(astype(x, _TYPES[name]))
    if name == "int" and isinstance(value, Node) and value.provenance.must_not_wrap:
        return as_unbounded(arguments.call(FUNCTIONS["int64"], [value], {}, run.host))
    return None


def _require_vector(name: str, x: Node | Mutable) -> None:
    if len(x.shape) > 1 or (name == "sum" and x.dtype.is_integer and x.dtype.itemsize < 8):
        problem = "goes along the first axis only" if len(x.shape) > 1 else f"would wrap around in {x.dtype}"
        hint = f"write x.{name}() for all elements, or give an axis"
        raise DTypeError(f"after an import {name} is Python's, which {problem}", operands=[0], hint=hint)


def _sum(run: Run, positional: list[Value], span: Span) -> Value:
    items, start = (*positional, bare(0))[:2]
    if not isinstance(items, Node | Mutable):
        terms = items_of(items, run.scope.libraries)
        return functools.reduce(lambda total, term: operate(run, "+", [total, term], span), terms, start)
    _require_vector("sum", items)
    total = dispatch.call(builtin("sum"), [items], {}, run.host)
    return total if len(positional) == 1 else operate(run, "+", [start, total], span)


def _extreme(run: Run, name: str, items: Value, span: Span) -> Value:
    """The first of equal ones. A NaN wins only if it comes first."""
    if isinstance(items, Node | Mutable) and items.shape:
        _require_vector(name, items)
        place = FUNCTIONS[f"arg{name}"].call(x := as_tensor(items))
        message, hint = f"Python's own {name} would pass over this NaN", f"write x.{name}(), or np.nan{name}(x)"
        return subscript(items, (guarded(place, any_(isnan(x)) & ~isnan(take_item(x, 0)), message, hint),), run.host)
    if not (found := [items] if is_number(items) else items_of(items, run.scope.libraries)):
        raise ShapeError("there are no items to choose from")
    best, remedy = found[0], f"write np.{name}imum(a, b) to compare elements"
    for item in list(found)[1:]:
        if not (is_number(item) and is_number(best)):
            raise DTypeError(f"after an import {name} is Python's, which here compares only numbers", hint=remedy)
        if is_true(run, operate(run, ">" if name == "max" else "<", [item, best], span), span, remedy):
            best = item
    return best
