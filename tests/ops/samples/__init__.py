"""The table of samples. Each file here lists its `ROWS`, and test_table.py runs every row on every engine and path."""

import importlib
import pkgutil

import numpy as np

# No ties, no whole numbers and no zeros, so that no finite difference meets a kink; and exact in every float dtype.
ANY = np.array([[-2.75, 1.25, -0.375], [0.625, -1.625, 2.375]])
OTHER = np.array([[1.125, -0.875, 2.25], [-1.75, -0.75, 0.4375]])
VECTOR = np.array([0.8125, -1.4375, 1.875])
POSITIVE, ABOVE_ONE, UNIT = abs(ANY), abs(ANY) + 1, ANY / 4


class Row:
    """A source text, and a `reference` that takes the same inputs by name and does not use tcalc.

    inputs: a float64 array is tried in each dtype, and differentiated. Any other, such as a mask, is passed as it is.
    kinds: the kinds of dtype to try, from "biufc". Integers are the inputs rounded up, and booleans `x > 0`.
    floating: it is a floating function, so integers give at least float32 whatever the reference gives.
    dtype: the result's dtype, or a function from the inputs' to it. By default an exact result has the reference's
        dtype, and an inexact one the precision of the inputs.
    orders: how many derivatives to compare with finite differences, from 0 to 2. An exact result has none.
    empty: try it with the first axis of each float64 input emptied. Where the reference raises, tcalc must too.
    slack: a factor on the tolerances, for a result that is ill-conditioned.
    """

    def __init__(
        self, source, reference, /, *, kinds="fc", floating=False, dtype=None, orders=2, empty=True, slack=1, **inputs
    ):
        self.source = source
        self.reference = reference
        self.kinds = kinds
        self.floating = floating
        self.dtype = dtype
        self.orders = orders
        self.empty = empty
        self.slack = slack
        self.inputs = {name: np.asarray(value) for name, value in inputs.items()}
        self.varied = [name for name, value in self.inputs.items() if value.dtype == np.float64]

    def __repr__(self):
        return self.source


def unary(name, reference, x=ANY, **options):
    """The row of a floating function of one operand."""
    return Row(f"{name}(x)", lambda x: reference(x), x=x, **{"kinds": "biufc", "floating": True, **options})


def all_rows():
    files = [importlib.import_module(f"{__name__}.{file.name}") for file in pkgutil.iter_modules(__path__)]
    return [row for file in files for row in file.ROWS]
