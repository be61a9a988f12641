"""The table from ATen's operators to lines of tcalc, in a module for each family."""

from tcalc.api.pytorch.operators import layers, linalg, pointwise, reductions, shapes  # noqa: F401
from tcalc.api.pytorch.operators.registry import (
    Operand,
    arguments_of,
    cast,
    dtype_name,
    rule_for,
    straight_through,
    updates_of,
)
from tcalc.api.pytorch.operators.shapes import written_through

__all__ = [
    "Operand",
    "arguments_of",
    "cast",
    "dtype_name",
    "rule_for",
    "straight_through",
    "updates_of",
    "written_through",
]
