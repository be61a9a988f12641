"""The description of a figure. Coordinates are shares of an axis, from 0 to 1, so that no renderer meets 1e308."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tcalc.dtypes import Array

_MOST_INTERVALS = 6
# A round end such as 0.1 is no float.
_SLACK = Fraction(1, 10**6)


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    """The share and the label of each."""
    label: str = ""

    def shares(self, values: Array) -> Array:
        """The distance from `low` to `high` may be too large for a float."""
        unit = max(abs(self.low), abs(self.high))
        return (values / unit - self.low / unit) / (self.high / unit - self.low / unit)


class Series(NamedTuple):
    label: str
    x: Array
    y: Array
    """NaN leaves a gap."""
    joined: bool = True


class Lines(NamedTuple):
    x: Axis
    y: Axis
    series: Sequence[Series]
    flagged: Sequence[float] = ()
    """The places along `x` of what is not finite, or otherwise deserves a look."""
    has_legend: bool = False
    has_markers: bool = False


class Bars(NamedTuple):
    """Bars of one width that fill the axis `x`."""

    x: Axis
    y: Axis
    heights: Array


class Raster(NamedTuple):
    """A heat map of values, or an image with shares of red, green and blue on a third axis. NaN is not finite."""

    pixels: Array
    shape: tuple[int, int]
    """The rows and columns of the data, which may be more than there are pixels."""
    keeps_peaks: bool = False
    """A block of values is shown by its greatest and not by its mean."""
    labels: tuple[str, str] = ("", "")
    """Of the columns and of the rows."""

    def scaled(self) -> tuple[Array, Axis | None]:
        """The pixels as shares, and for a heat map the scale of its colour bar."""
        if self.pixels.ndim == 3:
            return self.pixels, None
        finite = self.pixels[~np.isnan(self.pixels)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
        scale = axis_over(0, high or 1) if self.keeps_peaks else axis_over(low, high)
        return scale.shares(self.pixels), scale


class Figure(NamedTuple):
    title: str
    subtitle: str
    chart: Lines | Bars | Raster | None
    """None if no value is finite."""
    remarks: Sequence[str] = ()
    alarms: Sequence[str] = ()


def axis_over(low: float, high: float, label: str = "", *, snapped: bool = False, whole: bool = False) -> Axis:
    """An axis with round ticks. A `snapped` one grows to start and end on a tick; `whole` allows only integers."""
    start, end = Fraction(low), Fraction(high)
    if start == end:
        margin = Fraction(1) if whole or not start else abs(start)
        start, end = start - margin, end + margin
    step = round_step((end - start) / _MOST_INTERVALS * (1 - _SLACK), whole=whole)
    slack = 0 if whole else step * _SLACK
    if snapped:
        start, end = (start + slack) // step * step, -((slack - end) // step) * step
    largest = Fraction(sys.float_info.max)
    ends = float(max(start, -largest)), float(min(end, largest))
    start, end = (start, end) if whole else map(Fraction, ends)
    places = [number * step for number in range(-(-(start - slack) // step), (end + slack) // step + 1)]
    shares = [min(max(float((place - start) / (end - start)), 0.0), 1.0) for place in places]
    return Axis(*ends, list(zip(shares, _labels(places), strict=True)), label)


def axis_of_decades(low: float, high: float, label: str) -> Axis:
    """An axis over logarithms to the base 10."""
    axis = axis_over(math.floor(low), math.ceil(high), label, snapped=True, whole=True)
    return axis._replace(ticks=[(share, f"1e{power}") for share, power in axis.ticks])


def round_step(least: Fraction, *, whole: bool = False) -> Fraction:
    """The first of 1, 2 and 5 times a power of ten that is no less."""
    least = max(least, Fraction(1)) if whole else least
    power = Fraction(10) ** math.floor(math.log10(least.numerator) - math.log10(least.denominator))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)


def _labels(places: list[Fraction]) -> list[str]:
    exact = [(Decimal(place.numerator) / place.denominator).normalize() for place in places]
    is_plain = -4 <= max(map(abs, exact)).adjusted() <= 6
    return [f"{number:f}" if is_plain or not number else f"{number:e}".replace("e+", "e") for number in exact]
