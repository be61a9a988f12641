"""The example that the user gave: its tensors, its dimensions, and the shapes that a case gives them."""

from __future__ import annotations

import inspect
import keyword
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tcalc.api.checking.runs import Arguments, is_tensor, mapped, random_state_kept, tensors_of
from tcalc.api.stress.cases import Case
from tcalc.api.stress.dimensions import Axis, Dimension
from tcalc.api.stress.inputs import TORCH, Input, library_of
from tcalc.api.stress.variations import ADDED_AXIS, FEWER_AXES, MORE_AXES
from tcalc.dtypes import Shape

_RESERVED = {"torch", "np", "jax", "cupy", "tcalc", "abs", "kernel", "reference"}
_LARGEST_AXIS_NUMBER = 4
"""A whole number up to this is more likely to name an axis than to be its length."""
_DEFAULT_SIZE = 16


class Maker(NamedTuple):
    """A function from sizes to inputs."""

    function: Callable[..., Any]
    sizes: dict[str, int]
    """Its parameters, with their values in the example."""
    made: Any
    """What it gives for those: a tensor, or a tuple of arguments."""

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Maker:
        parameters = inspect.signature(function).parameters.values()
        named = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        given = {each.name: _DEFAULT_SIZE if each.default is each.empty else each.default for each in named}
        sizes = {name: size for name, size in given.items() if type(size) is int}
        with random_state_kept():
            np.random.seed(0)
            if torch := sys.modules.get("torch"):
                torch.manual_seed(0)
            return cls(function, sizes, function(**sizes))

    @property
    def args(self) -> tuple[Any, ...]:
        return (self.made,) if is_tensor(self.made) else tuple(self.made)


def identifier(name: str) -> str:
    """A name that is safe in the Python that makes a case."""
    name = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    return f"{name}_" if keyword.iskeyword(name) or name in _RESERVED else name


class Example:
    def __init__(
        self,
        call: Arguments,
        names: Sequence[str],
        fixed: Collection[str],
        maker: Maker | None,
        *,
        indices_must_differ: bool,
    ) -> None:
        self.call, self.maker, self.indices_must_differ = call, maker, indices_must_differ
        tensors = tensors_of(call)
        self.library = next(filter(None, map(library_of, tensors)), TORCH)
        made = len(tensors_of(call.args)) if maker else len(tensors)
        self.inputs = [
            Input(identifier(name), x, is_fixed=name in fixed or library_of(x) is not self.library or at >= made)
            for at, (name, x) in enumerate(zip(names, tensors, strict=True))
        ]
        self.varied = [x for x in self.inputs if not x.is_fixed]
        self.leaves: list[Any] = []
        mapped(call, self.leaves.append)
        sizes = maker.sizes if maker else {}
        self.dimensions = [Dimension((), length, f"size {name}") for name, length in sizes.items()]

    @property
    def case(self) -> Case:
        return Case(tuple(dimension.length for dimension in self.dimensions), None)

    def free_axes(self, pinned: Collection[int]) -> dict[Axis, int]:
        """Those that may change, with their lengths. None whose length is `pinned`, or that fixed offsets end at."""
        fixed = [x for x in self.inputs if x.is_fixed]
        lengths = {
            Axis(x.name, at): length
            for x in self.varied
            for at, length in enumerate(x.shape)
            if length and max(x.shape) > 1 and length not in pinned
            if not any(other.is_offsets_into(length) for other in fixed)
        }
        counts = {length for length in lengths.values() if length > _LARGEST_AXIS_NUMBER}
        return lengths | {Axis(at): leaf for at, leaf in enumerate(self.leaves) if type(leaf) is int and leaf in counts}

    def described(self, dimension: Dimension) -> Dimension:
        owner, position = next(axis for axis in dimension.axes if isinstance(axis.owner, str))
        rank = next(len(x.shape) for x in self.inputs if x.name == owner)
        ordinal = "last" if position == rank - 1 else ("first", "second", "third", "middle")[min(position, 3)]
        return dimension._replace(text=f"{ordinal} axis", owner=str(owner) if len(self.inputs) > 1 else "")

    def scales(self, case: Case) -> dict[Axis, tuple[int, int]]:
        """For each axis that may change: by what fraction the case changes it."""
        pairs = zip(self.dimensions, case.lengths, strict=True)
        return {axis: (length, dimension.length) for dimension, length in pairs for axis in dimension.axes}

    def shape_of(self, x: Input, case: Case, scales: Mapping[Axis, tuple[int, int]]) -> Shape:
        shape = tuple(scaled(length, Axis(x.name, at), scales) for at, length in enumerate(x.shape))
        applied = case.applied_to(x.name)
        return (ADDED_AXIS, *shape) if MORE_AXES in applied else shape[1:] if FEWER_AXES in applied else shape

    def largest_index(self, x: Input, scales: Mapping[Axis, tuple[int, int]]) -> int:
        """One that is valid for every axis that `x` could index in the example, or give lengths along."""
        axes = {Axis(y.name, at): n for y in self.inputs if y is not x for at, n in enumerate(y.shape) if n >= x.high}
        if not axes:
            return int(x.high)
        tightest = min(axes.values())
        own = {axis for each in self.dimensions if any(a.owner == x.name for a in each.axes) for axis in each.axes}
        limit = min(
            scaled(length, axis, scales) - (length > x.high)
            for axis, length in axes.items()
            if length == tightest or axis not in own  # a long batch is not what its own targets index
        )
        # Indices that fill so little of an axis may be for another, such as one of a module's table.
        return limit if 2 * x.high >= tightest else min(limit, int(x.high))

    def is_offsets(self, x: Input) -> bool:
        return any(x.is_offsets_into(length) for y in self.inputs if y is not x for length in y.shape)

    def leaf_names(self) -> list[str]:
        names = (x.name for x in self.inputs)
        return [next(names) if is_tensor(leaf) else f"argument_{at}" for at, leaf in enumerate(self.leaves)]


def scaled(length: int, axis: Axis, scales: Mapping[Axis, tuple[int, int]]) -> int:
    new, old = scales.get(axis, (1, 1))
    return length * new // old
