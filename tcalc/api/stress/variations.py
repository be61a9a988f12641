"""Everything that is varied but the lengths of axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tcalc.api.stress.cases import Variation

ADDED_AXIS = 3
MORE_AXES = Variation("sizes", "one more axis")
FEWER_AXES = Variation("sizes", "one axis fewer")
WIDENED = Variation("dtypes", "float32 beside a half type")
OTHER_INDEX_TYPE = Variation("dtypes", "indices of another width")

# A line reads the tensor as {x}, and means the same in PyTorch and NumPy, whose name is {xp}.
# {most} is three quarters of the last axis, and {low} and {high} are the ends of a mask's or an integer's range.
ABOVE = Variation("values", "a positive mean", "{x} = {x} + 2")
BELOW = Variation("values", "a negative mean", "{x} = {x} - 2")
IGNORED = Variation("values", "the ignored index -100", "{x}[..., ::2] = -100", "index")
OUT_OF_RANGE = IGNORED._replace(line="{x}[..., ::2] = -99")
INDEX_ENDS = (
    Variation("values", "the index 0", "{x} = {x} - {x}.min()", "index"),
    Variation("values", "the last index", "{x} = {x} - {x}.max() + {high}", "index"),
)
"""These keep distinct indices distinct."""
NAN = Variation("nonfinite", "a NaN", "{x}[(-1,) * {x}.ndim] = {xp}.nan")
BEYOND_FLOAT16 = Variation("values", "large values", "{x} = {x} / abs({x}).max() * 900000")
VALUES = (
    Variation("values", "only negative values", "{x} = -abs({x})"),
    Variation("values", "only positive values", "{x} = abs({x})"),
    *(Variation("values", "large values", f"{{x}} = {{x}} / abs({{x}}).max() * {peak}") for peak in (30, 400, 30000)),
    *(Variation("values", "tiny values", f"{{x}} = {{x}} / abs({{x}}).max() * {peak}") for peak in (3e-3, 2e-6)),
    *(Variation("values", "a common offset", f"{{x}} = {{x}} {offset}") for offset in ("+ 30", "+ 1000", "- 60000")),
    BEYOND_FLOAT16,
    Variation("values", "a row of zeros", "{x}[0] = 0"),
    Variation("values", "only zeros", "{x}[...] = 0"),
    Variation("values", "ties and exact halves", "{x} = (2 * {x}).round() / 2"),
    Variation("values", "one value throughout", "{x}[...] = 0.7"),
    Variation("values", "an outlier at the end of each row", "{x}[..., -1] = 100 * abs({x}).max()"),
    Variation("values", "an outlier at the start of each row", "{x}[..., 0] = 100 * abs({x}).max()"),
    Variation("values", "repeated indices", "{x} = {x} // 8", "index"),
    Variation("values", "repeated indices", "{x}[...] = {high}", "index"),
    Variation("values", "repeated indices", "{x}[...] = 0", "index"),
    Variation("values", "the largest integer throughout", "{x}[...] = {high}", "integer"),
    Variation("values", "the smallest integer throughout", "{x}[...] = {low}", "integer"),
    Variation("values", "an empty row", "{x}[(0,) * ({x}.ndim - 1)] = {low}", "mask"),
    Variation("values", "a full row", "{x}[(0,) * ({x}.ndim - 1)] = {high}", "mask"),
    Variation("values", "rows that begin empty", "{x}[..., :{most}] = {low}", "mask"),
    Variation("values", "rows that begin full", "{x}[..., :{most}] = {high}", "mask"),
    Variation("nonfinite", "-inf", "{x}[..., :{most}] = -{xp}.inf"),
    Variation("nonfinite", "-inf", "{x}[..., 1::3] = -{xp}.inf"),
    Variation("nonfinite", "-inf", "{x}[0] = -{xp}.inf"),
    NAN,
)


class Placement(NamedTuple):
    """Where a tensor's elements lie in memory."""

    order: tuple[int, ...]
    """The axes, from the one with the largest stride."""
    step: int = 1
    padding: int = 0
    """After each innermost row."""
    offset: int = 0
    is_broadcast: bool = False
    """Along the first axis."""

    def strides(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
        """Also the elements that they span."""
        strides, span = [0] * len(shape), self.step
        for axis in reversed(self.order):
            strides[axis], span = span, span * max(shape[axis], 1) + (self.padding if axis == self.order[-1] else 0)
        return tuple(strides), span

    def reordered(self, *last: int) -> Placement:
        """With its innermost axes in this order, if it has as many."""
        if len(self.order) < len(last):
            return self
        return self._replace(order=(*self.order[: -len(last)], *(self.order[at] for at in last)))


def _layout(text: str, arrange: Callable[[Placement], Placement]) -> Variation:
    return Variation("layouts", text, arrange=arrange)


BROADCAST = _layout("a broadcast axis", lambda old: old._replace(is_broadcast=True))
LAYOUTS = (
    _layout("a transposed layout", lambda old: old.reordered(-1, -2)),
    _layout("a wider pitch", lambda old: old._replace(padding=8) if len(old.order) > 1 else old),
    _layout("gaps between the elements", lambda old: old._replace(step=2)),
    _layout("an offset that breaks alignment", lambda old: old._replace(offset=1)),
    _layout("outer axes swapped in memory", lambda old: old.reordered(-2, -3, -1)),
    _layout("channels last", lambda old: old.reordered(-2, -1, -3)),
    _layout("a contiguous layout", lambda old: Placement(tuple(sorted(old.order)))),
    BROADCAST,
)
UPSTREAM = "the upstream gradient"
"""As the target of a layout."""

# A maximum may skip a NaN that it reads, and a NaN that is scaled in place stays the same. So there are two fillings.
GUARDS = tuple(Variation("circumstances", "guard bands around the inputs", line) for line in ("{xp}.nan", "240"))
POISON = Variation("circumstances", "freed memory filled with NaN")
AMBIENT = (*GUARDS, POISON)
EARLIER_CALL = Variation("circumstances", "a second call, after one with other values")
LATER_CALL = Variation("circumstances", "another call before the results are used")
REPEATED_CALLS = Variation("circumstances", "repeated calls, of which only some fail")
OTHER_STREAM = Variation("circumstances", "a busy stream that is not the default one")
CALLS = (EARLIER_CALL, LATER_CALL, REPEATED_CALLS, OTHER_STREAM)
