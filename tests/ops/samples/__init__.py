"""The table of samples. Each file here lists its `ROWS` for test_table.py, and its `EXTREMES` for test_extremes.py.

Both run on every engine and path.
"""

import importlib
import pkgutil
from fractions import Fraction
from functools import cached_property

import numpy as np

# No ties, no whole numbers and no zeros, so that no finite difference meets a kink; and exact in every float dtype.
ANY = np.array([[-2.75, 1.25, -0.375], [0.625, -1.625, 2.375]])
OTHER = np.array([[1.125, -0.875, 2.25], [-1.75, -0.75, 0.4375]])
VECTOR = np.array([0.8125, -1.4375, 1.875])
POSITIVE, ABOVE_ONE, UNIT = abs(ANY), abs(ANY) + 1, ANY / 4

# Their sums, differences or squares leave float64's range, or their last digits are past its 53 bits.
HUGE = np.array([1.7e308, -1.7e308, -1.5e308, -1.25e308])
TINY = np.array([3e-320, -1e-321, 7e-320, 2e-320])
LONG = np.array([1700000000000000003, 1700000000000000100, 1700000000000000001, 1700000000000000042])
WIDE = np.array([2**63 - 1, -(2**63), 2**62 + 1, -(2**62)])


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


def pasted(source, **options):
    """A row whose reference is the same text, run by NumPy."""
    return Row(source, lambda **inputs: eval(source, vars(np) | {"np": np} | inputs), **{"kinds": "f", **options})


class Extreme:
    """A source text on inputs at the ends of their dtype, and its exact result.

    want: the result, or a function that gives it from the inputs as arrays of Python integers and `Fraction`s. It may
        hold mpmath's numbers.
    ulp: the error allowed in an inexact result, in units in the last place. An exact result allows none.
    dtype: the result's, where it is worth stating.
    """

    def __init__(self, source, want, /, *, ulp=4, dtype=None, **inputs):
        self.source = source
        self.ulp = ulp
        self.dtype = dtype
        self.inputs = {name: np.asarray(value) for name, value in inputs.items()}
        self._want = want

    @cached_property
    def want(self):
        given = {name: exactly(value) for name, value in self.inputs.items()}
        return np.array(self._want(**given) if callable(self._want) else self._want, object)

    def __repr__(self):
        return f"{self.source} at {self.inputs}"


def exactly(array):
    def number(value):
        return Fraction(value) if isinstance(value, float) and np.isfinite(value) else value

    return np.array([number(value) for value in array.ravel().tolist()], object).reshape(array.shape)


def _files():
    return {file.name: importlib.import_module(f"{__name__}.{file.name}") for file in pkgutil.iter_modules(__path__)}


def all_rows():
    return [row for file in _files().values() for row in file.ROWS]


def all_extremes():
    return {name: file.EXTREMES for name, file in _files().items() if hasattr(file, "EXTREMES")}
