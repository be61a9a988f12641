"""Symbolic expressions that move, reduce or cast tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tcalc.display.formula.algebra import ATOM, MIXED, OR, UNARY, Algebra, Expr
from tcalc.dtypes import Shape
from tcalc.graph.broadcasting import broadcast_shapes, padded, squeezed, stripped
from tcalc.graph.node import Node
from tcalc.ops.pointwise.casts import is_written_cast
from tcalc.storage import Box


class TensorAlgebra(Algebra):
    """Where a method takes the `shape` of its operand, that is the shape which the expression stands for."""

    def exactly(self, expr: Expr, shape: Shape) -> Expr:
        """With all of its broadcasting written out."""
        if expr.shape == shape:
            return expr
        if math.prod(expr.shape) == math.prod(shape) and expr.shape:
            return self._with_units(expr, shape)
        size = str(shape[0] if len(shape) == 1 else shape)
        if expr.head == "product" and expr.value in (0, 1):
            return self.call("ones" if expr.value else "zeros", [], shape, [size])
        if not expr.shape:
            return self.expr(f"$full({size}, {{}})", [expr], shape)
        return self.call("broadcast_to", [expr], shape, [str(shape)])

    def reshape(self, expr: Expr, shape: Shape, new: Shape) -> Expr:
        coefficient, expr = self.split(expr)
        if not expr.shape:
            result = expr
        elif squeezed(shape) == squeezed(new):
            own = iter(mine for mine, whole in zip(padded(expr.shape, len(shape)), shape, strict=True) if whole != 1)
            result = self._with_units(expr, stripped(tuple(1 if extent == 1 else next(own) for extent in new)))
        else:
            whole = expr if math.prod(expr.shape) == math.prod(shape) else self.exactly(expr, shape)
            source = whole.parts[0] if whole.head in ("reshape", "units") else whole
            result = source if source.shape == new else self.call("reshape", [source], new, [str(new)])
        return self.scaled(result, coefficient)

    def _with_units(self, expr: Expr, shape: Shape) -> Expr:
        """The same elements, with other axes of length 1."""
        expr = expr.parts[0] if expr.head == "units" else expr
        if expr.head == "fold" and shape != expr.shape:
            name, axes, options = expr.data
            for keeps in (False, True):
                if (folded := self._folded(name, expr.parts[0], axes, options, keeps=keeps)).shape == shape:
                    return folded
        if expr.shape == shape:
            return expr
        if expr.shape != squeezed(shape):
            return self.expr(f"$reshape({{}}, {shape})", [expr], shape, head="units")
        index = ", ".join("None" if extent == 1 else ":" for extent in shape)
        return self.expr(f"{{}}[{index}]", [expr], shape, head="units", needs=[ATOM])

    def transpose(self, expr: Expr, shape: Shape, axes: tuple[int, ...]) -> Expr:
        coefficient, expr = self.split(expr)
        own = padded(expr.shape, len(shape))
        new = tuple(own[axis] for axis in axes)
        if len(squeezed(own)) < 2:
            return self.scaled(self._with_units(expr, stripped(new)), coefficient)
        expr = self.exactly(expr, own)
        if expr.head == "transpose":
            expr, axes = expr.parts[0], tuple(expr.data[axis] for axis in axes)
        if axes != tuple(range(len(axes))):
            form = "{}.T" if axes == tuple(reversed(range(len(axes)))) else f"$transpose({{}}, {axes})"
            expr = self.expr(form, [expr], new, head="transpose", data=axes, needs=[ATOM * form.startswith("{")])
        return self.scaled(expr, coefficient)

    def fold(self, name: str, expr: Expr, shape: Shape, axes: Sequence[int], options: Sequence[str] = ()) -> Expr:
        """A reduction that keeps its axes."""
        if name not in ("sum", "mean") or 0 in shape:
            return self._fold(name, self.exactly(expr, shape), tuple(axes), tuple(options))
        coefficient, expr = self.split(expr)
        own, missing = padded(expr.shape, len(shape)), len(shape) - len(expr.shape)
        varying = tuple(axis - missing for axis in axes if own[axis] != 1)
        repeats = math.prod(shape[axis] for axis in axes if own[axis] == 1) if name == "sum" else 1
        return self.scaled(self._fold(name, expr, varying, ()) if varying else expr, coefficient * repeats)

    def _fold(self, name: str, expr: Expr, axes: tuple[int, ...], options: tuple[str, ...]) -> Expr:
        if all(extent == 1 or axis in axes for axis, extent in enumerate(expr.shape)):
            axes = tuple(range(len(expr.shape)))
        return self._folded(name, expr, axes, options, keeps=axes != tuple(range(len(axes))))

    def _folded(self, name: str, expr: Expr, axes: tuple[int, ...], options: tuple[str, ...], *, keeps: bool) -> Expr:
        shape = tuple(1 if at in axes else extent for at, extent in enumerate(expr.shape) if keeps or at not in axes)
        words = [f"axis={axes[0] if len(axes) == 1 else axes}"] if len(axes) < len(expr.shape) else []
        form = f"${name}({', '.join(['{}', *words, *options, *['keepdims=True'] * keeps])})"
        return self.expr(form, [expr], shape, head="fold", data=(name, axes, options))

    def matmul(self, a: Expr, a_shape: Shape, b: Expr, b_shape: Shape) -> Expr:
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
        own = squeezed(shape) if len(shape) == 2 else shape
        product = self.expr("{} @ {}", [a, b], own, level=MIXED, needs=(UNARY, UNARY))
        return self.scaled(self._with_units(product, stripped(shape)) if own != shape else product, first * second)

    def slice(self, expr: Expr, shape: Shape, box: Box) -> Expr:
        if not expr.shape and all(box):
            return expr
        expr = self.exactly(expr, shape)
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
        return self.expr(f"{{}}[{', '.join(items)}]", [expr], tuple(new), needs=[ATOM])

    def take(self, expr: Expr, shape: Shape, index: Expr, axis: int, new: Shape) -> Expr:
        parts = [self.exactly(expr, shape), self.exactly(index, (new[axis],))]
        return self.expr(f"{{}}[{':, ' * axis}{{}}]", parts, new, needs=(ATOM, OR))

    def cast(self, expr: Expr, node: Node) -> Expr:
        """Only one that the user wrote, or that changes what arithmetic means."""
        old, new = node.args[0].dtype, node.dtype
        if new.kind == "b":
            return expr if old.kind == "b" else self.compare("!=", expr, self.number(0))
        if not is_written_cast(node):
            if expr.value is not None and not (new.is_integer and old.counts_as == "f"):
                return self.number(expr.value + 0)
            if old.kind == new.kind and new.is_inexact:
                return expr
        return self.call(new.name, [expr])

    def place(self, expr: Expr, shape: Shape, box: Box, new: Shape) -> Expr:
        """Zeros with the expression in the box."""
        if not all(box):
            return self.number(0)
        coefficient, expr = self.split(expr)
        expr = self.exactly(expr, shape)
        for axis, taken in enumerate(box):
            if taken.step < 0:
                expr = self.call("flip", [expr], expr.shape, [f"axis={axis}"])
            if (step := abs(taken.step)) > 1:
                expr = self._dilated(expr, axis, step)
        widths = tuple((min(t[0], t[-1]), extent - 1 - max(t[0], t[-1])) for t, extent in zip(box, new, strict=True))
        return self.scaled(self._padded(expr, widths), coefficient)

    def _padded(self, expr: Expr, widths: tuple[tuple[int, int], ...]) -> Expr:
        shape = tuple(extent + sum(pair) for extent, pair in zip(expr.shape, widths, strict=True))
        text = str(widths[0] if len(widths) == 1 else widths)
        return expr if shape == expr.shape else self.call("pad", [expr], shape, [text])

    def _dilated(self, expr: Expr, axis: int, step: int) -> Expr:
        """With step - 1 zeros between neighbours."""
        before, (length, *after) = expr.shape[:axis], expr.shape[axis:]
        column = self._with_units(expr, (*before, length, 1, *after))
        wide = self._padded(column, tuple((0, (step - 1) * (at == axis + 1)) for at in range(len(column.shape))))
        shape = (*before, length * step, *after)
        box = (*map(range, before), range((length - 1) * step + 1), *map(range, after))
        return self.exactly(self.slice(self.reshape(wide, wide.shape, shape), shape, box), tuple(map(len, box)))

    def concatenate(self, parts: Sequence[Expr], shapes: Sequence[Shape], axis: int, shape: Shape) -> Expr:
        slots = ", ".join(["{}"] * len(parts))
        if axis == 0 and all(each[0] == 1 for each in shapes):
            items = [self.exactly(self.reshape(part, shapes[0], shape[1:]), shape[1:]) for part in parts]
            return self.expr(f"[{slots}]", items, shape)
        whole = [self.exactly(part, each) for part, each in zip(parts, shapes, strict=True)]
        return self.expr(f"$concatenate([{slots}]{f', axis={axis}' if axis else ''})", whole, shape)
