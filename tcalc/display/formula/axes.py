"""Terms that move or fold axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tcalc.display.formula.algebra import ATOM, MIXED, UNARY, Algebra, Term
from tcalc.dtypes import Shape
from tcalc.graph.broadcasting import broadcast_shapes, padded
from tcalc.storage import Box


def _lengths(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _trimmed(shape: Shape) -> Shape:
    """Without the leading axes that broadcasting would put back."""
    return shape[next((axis for axis, extent in enumerate(shape) if extent != 1), len(shape)) :]


class TensorAlgebra(Algebra):
    """Where a method takes the `shape` of its operand, that is the shape which the term stands for."""

    def exactly(self, term: Term, shape: Shape) -> Term:
        """With all of its broadcasting written out."""
        if term.shape == shape:
            return term
        if math.prod(term.shape) == math.prod(shape) and term.shape:
            return self._with_units(term, shape)
        if term.head == "product" and term.value in (0, 1):
            return self.call(
                "ones" if term.value else "zeros", [], shape, [str(shape[0] if len(shape) == 1 else shape)]
            )
        if not term.shape:
            return self.term(f"$full({shape[0] if len(shape) == 1 else shape}, {{}})", [term], shape)
        return self.call("broadcast_to", [term], shape, [str(shape)])

    def reshape(self, term: Term, shape: Shape, new: Shape) -> Term:
        coefficient, term = self.split(term)
        if not term.shape:
            result = term
        elif _lengths(shape) == _lengths(new):
            own = iter(mine for mine, whole in zip(padded(term.shape, len(shape)), shape, strict=True) if whole != 1)
            result = self._with_units(term, _trimmed(tuple(1 if extent == 1 else next(own) for extent in new)))
        else:
            whole = term if math.prod(term.shape) == math.prod(shape) else self.exactly(term, shape)
            source = whole.parts[0] if whole.head in ("reshape", "units") else whole
            result = source if source.shape == new else self.call("reshape", [source], new, [str(new)])
        return self.scaled(result, coefficient)

    def _with_units(self, term: Term, shape: Shape) -> Term:
        """The same elements, with other axes of length 1."""
        term = term.parts[0] if term.head == "units" else term
        if term.head == "fold" and shape != term.shape:
            name, axes, options = term.data
            for keeps in (False, True):
                if (folded := self._folded(name, term.parts[0], axes, options, keeps=keeps)).shape == shape:
                    return folded
        if term.shape == shape:
            return term
        if term.shape != _lengths(shape):
            return self.term(f"$reshape({{}}, {shape})", [term], shape, head="units")
        index = ", ".join("None" if extent == 1 else ":" for extent in shape)
        return self.term(f"{{}}[{index}]", [term], shape, head="units", needs=[ATOM])

    def transpose(self, term: Term, shape: Shape, axes: tuple[int, ...]) -> Term:
        coefficient, term = self.split(term)
        own = padded(term.shape, len(shape))
        new = tuple(own[axis] for axis in axes)
        if len(_lengths(own)) < 2:
            return self.scaled(self._with_units(term, _trimmed(new)), coefficient)
        term = self.exactly(term, own)
        if term.head == "transpose":
            term, axes = term.parts[0], tuple(term.data[axis] for axis in axes)
        if axes != tuple(range(len(axes))):
            form = "{}.T" if axes == tuple(reversed(range(len(axes)))) else f"$transpose({{}}, {axes})"
            term = self.term(form, [term], new, head="transpose", data=axes, needs=[ATOM * form.startswith("{")])
        return self.scaled(term, coefficient)

    def fold(self, name: str, term: Term, shape: Shape, axes: Sequence[int], options: Sequence[str] = ()) -> Term:
        """A reduction that keeps its axes."""
        if name not in ("sum", "mean") or 0 in shape:
            return self._fold(name, self.exactly(term, shape), tuple(axes), tuple(options))
        coefficient, term = self.split(term)
        own, missing = padded(term.shape, len(shape)), len(shape) - len(term.shape)
        varying = tuple(axis - missing for axis in axes if own[axis] != 1)
        repeats = math.prod(shape[axis] for axis in axes if own[axis] == 1) if name == "sum" else 1
        return self.scaled(self._fold(name, term, varying, ()) if varying else term, coefficient * repeats)

    def _fold(self, name: str, term: Term, axes: tuple[int, ...], options: tuple[str, ...]) -> Term:
        if all(extent == 1 or axis in axes for axis, extent in enumerate(term.shape)):
            axes = tuple(range(len(term.shape)))
        return self._folded(name, term, axes, options, keeps=axes != tuple(range(len(axes))))

    def _folded(self, name: str, term: Term, axes: tuple[int, ...], options: tuple[str, ...], *, keeps: bool) -> Term:
        shape = tuple(1 if at in axes else extent for at, extent in enumerate(term.shape) if keeps or at not in axes)
        words = [f"axis={axes[0] if len(axes) == 1 else axes}"] if len(axes) < len(term.shape) else []
        form = f"${name}({', '.join(['{}', *words, *options, *['keepdims=True'] * keeps])})"
        return self.term(form, [term], shape, head="fold", data=(name, axes, options))

    def matmul(self, a: Term, a_shape: Shape, b: Term, b_shape: Shape) -> Term:
        (rows, inner), columns = a_shape[-2:], b_shape[-1]
        if inner == 1:
            return self.multiply(a, b)
        (first, a), (second, b) = self.split(a), self.split(b)
        shape = (*broadcast_shapes([a_shape[:-2], b_shape[:-2]]), rows, columns)
        if not a.shape or not b.shape:
            other, other_shape, axis = (a, a_shape, -1) if a.shape else (b, b_shape, -2)
            total = self.fold("sum", other, other_shape, [len(other_shape) + axis])
            return self.scaled(self.multiply(b if a.shape else a, total), first * second)
        a, b = self.exactly(a, a_shape), self.exactly(b, b_shape)
        if len(shape) == 2:
            a = self._with_units(a, (inner,)) if rows == 1 else a
            b = self._with_units(b, (inner,)) if columns == 1 else b
        own = _lengths(shape) if len(shape) == 2 else shape
        product = self.term("{} @ {}", [a, b], own, level=MIXED, needs=(UNARY, UNARY))
        return self.scaled(self._with_units(product, _trimmed(shape)) if own != shape else product, first * second)

    def slice(self, term: Term, shape: Shape, box: Box) -> Term:
        if not term.shape and all(box):
            return term
        term = self.exactly(term, shape)
        items: list[str] = []
        new: list[int] = []
        for taken, extent in zip(box, shape, strict=True):
            if len(taken) == 1 and not new:
                items.append(str(taken.start))
                continue
            new.append(len(taken))
            first, last = (0, extent) if taken.step > 0 else (extent - 1, -1)
            start = "" if taken.start == first else taken.start
            stop = "" if (taken.stop - last) * taken.step >= 0 else taken.stop
            items.append(f"{start}:{stop}" + (f":{taken.step}" if taken.step != 1 else ""))
        while len(items) > 1 and items[-1] == ":":
            items.pop()
        return self.term(f"{{}}[{', '.join(items)}]", [term], tuple(new), needs=[ATOM])

    def place(self, term: Term, shape: Shape, box: Box, new: Shape) -> Term:
        """Zeros with the term in the box."""
        if not all(box):
            return self.number(0)
        coefficient, term = self.split(term)
        term = self.exactly(term, shape)
        for axis, taken in enumerate(box):
            if taken.step < 0:
                term = self.call("flip", [term], term.shape, [f"axis={axis}"])
            if (step := abs(taken.step)) > 1:
                term = self._spread(term, axis, step)
        widths = tuple((min(t[0], t[-1]), extent - 1 - max(t[0], t[-1])) for t, extent in zip(box, new, strict=True))
        return self.scaled(self._padded(term, widths), coefficient)

    def _padded(self, term: Term, widths: tuple[tuple[int, int], ...]) -> Term:
        shape = tuple(extent + sum(pair) for extent, pair in zip(term.shape, widths, strict=True))
        text = str(widths[0] if len(widths) == 1 else widths)
        return term if shape == term.shape else self.call("pad", [term], shape, [text])

    def _spread(self, term: Term, axis: int, step: int) -> Term:
        """With step - 1 zeros between neighbours."""
        before, (length, *after) = term.shape[:axis], term.shape[axis:]
        column = self._with_units(term, (*before, length, 1, *after))
        wide = self._padded(column, tuple((0, (step - 1) * (at == axis + 1)) for at in range(len(column.shape))))
        shape = (*before, length * step, *after)
        box = (*map(range, before), range((length - 1) * step + 1), *map(range, after))
        return self.exactly(self.slice(self.reshape(wide, wide.shape, shape), shape, box), tuple(map(len, box)))

    def concatenate(self, parts: Sequence[Term], shapes: Sequence[Shape], axis: int, shape: Shape) -> Term:
        slots = ", ".join(["{}"] * len(parts))
        if axis == 0 and all(each[0] == 1 for each in shapes):
            items = [self.exactly(self.reshape(part, shapes[0], shape[1:]), shape[1:]) for part in parts]
            return self.term(f"[{slots}]", items, shape)
        whole = [self.exactly(part, each) for part, each in zip(parts, shapes, strict=True)]
        return self.term(f"$concatenate([{slots}]{f', axis={axis}' if axis else ''})", whole, shape)
