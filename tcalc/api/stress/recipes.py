"""Making the inputs of a case. They are made by running lines of Python, so a test to paste has just what was tried.

The lines hold only numbers, and names that have been through `identifier`.
"""

from __future__ import annotations

import copy
import math
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tcalc.api.checking.runs import Arguments, is_tensor, mapped, random_state_kept
from tcalc.api.devices import is_instance
from tcalc.api.stress import variations
from tcalc.api.stress.cases import Case, Unfit, Variation
from tcalc.api.stress.dimensions import Axis
from tcalc.api.stress.example import Example, Maker, identifier, scaled
from tcalc.api.stress.inputs import TORCH, Input, literal
from tcalc.api.stress.variations import Placement

_GUARD_BEFORE, _GUARD_AFTER = 256, 4096
"""Elements. The first keeps the alignment, and the second is on top of the tensor's own size."""
_OTHER_WIDTH = {"int64": "int32", "int32": "int64"}


class _Source(str):
    def __repr__(self) -> str:
        return str(self)


def name_of(function: Any, otherwise: str) -> str:
    name = getattr(function, "__name__", "")
    return name if isinstance(name, str) and identifier(name) == name != "" and name != "apply" else otherwise


class Recipe:
    def __init__(self, example: Example, case: Case, scales: Mapping[Axis, tuple[int, int]] | None = None) -> None:
        self._example, self._case, self._library = example, case, example.library
        self._scales = example.scales(case) if scales is None else scales
        self._leaf_names = names = example.leaf_names()
        self._scope: dict[str, Any] = {name: sys.modules.get(name) for name in ("torch", "jax", "cupy")} | {"np": np}
        self._scope |= zip(names, example.leaves, strict=True)
        self.lines: list[str] = []
        self.borrowed = [name for name, leaf in zip(names, example.leaves, strict=True) if not _is_literal(leaf)]
        """The names that the lines take from the example."""
        with random_state_kept(), np.errstate(all="ignore"):
            self._make()
        values = (self._leaf(at) for at in range(len(names)))
        self.call: Arguments = mapped(example.call, lambda _: next(values))

    @property
    def arguments(self) -> Arguments:
        """The call, with each tensor printing as its name."""
        leaves = map(self._leaf, range(len(self._leaf_names)))
        texts = (repr(leaf) if _is_literal(leaf) else name for name, leaf in zip(self._leaf_names, leaves, strict=True))
        return mapped(self._example.call, lambda _: _Source(next(texts)))

    def _leaf(self, at: int) -> Any:
        leaf = self._scope[self._leaf_names[at]]
        return scaled(leaf, Axis(at), self._scales) if Axis(at) in self._scales else leaf

    def _run(self, template: str, **fields: Any) -> None:
        for line in template.format(xp=self._library.xp, **fields).split("\n"):
            self.lines.append(line)
            try:
                exec(line, self._scope)
            except Exception as error:
                raise Unfit from error

    def _make(self) -> None:
        example, case = self._example, self._case
        self._run(self._library.seeding, seed=case.seed or 0)
        if example.maker:
            self._call_maker(example.maker)
        for x in example.inputs:
            is_drawn = case.seed is not None and not example.maker and not x.is_fixed
            if is_drawn:
                self._draw(x)
            elif x.is_fixed and x.kind == "index" and example.largest_index(x, self._scales) < x.high:
                raise Unfit
            elif not x.is_fixed and not example.maker:
                self._scope[x.name] = copy.deepcopy(x.tensor.detach() if self._library is TORCH else x.tensor)
            if not x.is_fixed:
                self._vary(x, case.applied_to(x.name), is_drawn=is_drawn)

    def _call_maker(self, maker: Maker) -> None:
        names = iter(self._leaf_names)
        targets = mapped(maker.made if is_tensor(maker.made) else maker.args, lambda _: _Source(next(names)))
        self.borrowed = [name for name in names if name in self.borrowed]
        self._scope[function := name_of(maker.function, "make_inputs")] = maker.function
        pattern = re.sub(r"^\(|\)$", "", re.sub(r"\bNone\b", "_", repr(targets)))
        sizes = ", ".join(f"{name}={size}" for name, size in zip(maker.sizes, self._case.lengths, strict=True))
        self._run("{pattern} = {function}({sizes})", pattern=pattern, function=function, sizes=sizes)

    def _draw(self, x: Input) -> None:
        example = self._example
        shape, high = example.shape_of(x, self._case, self._scales), self._high(x)
        if high < 0 < math.prod(shape) and x.kind == "index":
            raise Unfit
        self.borrowed.remove(x.name)
        for line in x.drawn(self._library, shape, high, must_differ=example.indices_must_differ):
            self._run(line)

    def _high(self, x: Input) -> Any:
        return self._example.largest_index(x, self._scales) if x.kind == "index" else x.high

    def _vary(self, x: Input, applied: list[Variation], *, is_drawn: bool) -> None:
        name, xp, shape = x.name, self._library.xp, tuple(self._scope[x.name].shape)
        ends = {"low": literal(x.low, xp), "high": literal(self._high(x), xp)}
        for variation in applied:
            if variation.family in ("values", "nonfinite"):
                self._run(variation.line, x=name, most=3 * (shape or (0,))[-1] // 4, **ends)
        if is_drawn and x.is_sorted and len(shape) == 1:
            self._run("{x} = {x}[{x}.argsort()]", x=name)
        if is_drawn and self._example.is_offsets(x):
            if len(shape) != 1 or shape[0] < 2:
                raise Unfit
            self._run("{x} = {x}[{x}.argsort()]\n{x}[0], {x}[-1] = 0, {high}", x=name, **ends)
        dtype = _OTHER_WIDTH[x.dtype] if variations.OTHER_INDEX_TYPE in applied else x.dtype
        self._cast(x, "float32" if variations.WIDENED in applied else dtype)
        if self._library.placing and shape:
            self._place(x, shape, applied, is_drawn=is_drawn)
        if getattr(x.tensor, "requires_grad", False):
            self._run("{x} = {x}.detach().requires_grad_()", x=name)

    def _cast(self, x: Input, dtype: str) -> None:
        now = self._scope[x.name]
        is_elsewhere = self._library is TORCH and now.device != x.tensor.device
        if is_elsewhere or str(now.dtype).removeprefix("torch.") != dtype or not isinstance(x.tensor, type(now)):
            device = f'"{x.tensor.device}", ' if is_elsewhere else ""
            self._run(self._library.cast, x=x.name, dtype=dtype, device=device)

    def _place(self, x: Input, shape: tuple[int, ...], applied: list[Variation], *, is_drawn: bool) -> None:
        plain = Placement(tuple(range(len(shape))))
        placement = usual = Placement(x.order) if len(shape) == len(x.shape) else plain
        for variation in applied:
            placement = variation.arrange(placement) if variation.arrange else placement
        guard = next((each.line for each in variations.GUARDS if self._case.has(each)), "")
        if placement == (plain if is_drawn else usual) and not guard:
            return
        own = (1, *shape[1:]) if placement.is_broadcast else shape
        strides, span = placement.strides(own)
        offset = placement.offset + (_GUARD_BEFORE if guard else 0)
        filling = guard.format(xp=self._library.xp) if "float" in x.dtype else "1"
        size = offset + span + (span + _GUARD_AFTER if guard else 0)
        if placement.is_broadcast:
            self._run("{x} = {x}[:1]", x=x.name)
        fields = {"size": size, "filling": filling or "0", "shape": own, "strides": strides, "offset": offset}
        self._run(self._library.placing, x=x.name, **fields)
        if placement.is_broadcast:
            self._run("{x} = {xp}.broadcast_to({x}, {shape})", x=x.name, shape=shape)


def _is_literal(leaf: Any) -> bool:
    is_plain = type(leaf) in (bool, int, str) or (type(leaf) is float and math.isfinite(leaf))
    return is_plain or is_instance(leaf, "torch", "dtype")
