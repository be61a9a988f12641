"""An operator that tcalc has no rule for, as an op that PyTorch computes in float64, gradients included."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from tcalc.api.pytorch.tape import plainly, widened
from tcalc.dtypes import DType, Shape
from tcalc.errors import TcalcError, shorten
from tcalc.graph.kinds import WHOLE, Call, Library
from tcalc.graph.node import Node
from tcalc.ops.leaves import bare
from tcalc.ops.pointwise.complex_numbers import conj
from tcalc.ops.pointwise.elementwise import cast


class Routine:
    """`function` takes tensors whose floats are double, and gives a list of them."""

    def __init__(self, name: str, function: Callable[..., Sequence[Any]], devices: Sequence[Any]) -> None:
        self.name, self.function, self.devices = name, function, devices
        self.gradient = cache(self._gradient)

    def _gradient(self, result: int, position: int) -> Routine:
        def pulled_back(*operands: Any) -> list[Any]:
            *tensors, upstream = operands
            if not tensors[position].requires_grad:
                tensors[position] = tensors[position].detach().requires_grad_()
            x, y = tensors[position], self.function(*tensors)[result]
            is_nested = any(each.requires_grad for each in operands)
            found = (
                torch.autograd.grad(y, x, upstream.to(y), create_graph=is_nested, allow_unused=True)[0]
                if y.requires_grad
                else None
            )
            return [torch.zeros_like(x) if found is None else found.to_dense()]

        return Routine(f"the gradient of {self.name}", pulled_back, [*self.devices, self.devices[position]])


def _compute(xp: Library, *arrays: Any, routine: Routine) -> tuple[Any, ...]:
    with plainly(), torch.enable_grad():
        hosted = (torch.from_numpy(np.array(array.get() if hasattr(array, "get") else array)) for array in arrays)
        try:
            found = routine.function(*(widened(x.to(at)) for x, at in zip(hosted, routine.devices, strict=True)))
        except (RuntimeError, ValueError, IndexError) as error:
            raise TcalcError(f"PyTorch cannot compute {routine.name} in float64: {shorten(str(error), 200)}") from None
        return tuple(xp.asarray(y.numpy(force=True).copy()) for y in found)


def _adjoint(g: Node, node: Node, position: int) -> Node | None:
    operand = node.args[position]
    if not (operand.dtype.is_inexact and node.dtype.is_inexact):
        return None
    routine = node.params["routine"].gradient(node.params["result"], position)
    return conj(computed(routine, [*node.args, conj(g)], [(operand.shape, operand.dtype)])[0])


_BY_PYTORCH = Call("pytorch", compute=_compute, adjoint=_adjoint, over=WHOLE)


def computed(routine: Routine, operands: Sequence[Node], results: Sequence[tuple[Shape, DType]]) -> list[Node]:
    """A routine without operands gets one that it ignores, since a node with none is an input."""
    wide = [cast(x, x.dtype.concrete.wide) for x in operands or [bare(False)]]
    nodes = _BY_PYTORCH.nodes(wide, [(shape, dtype.wide) for shape, dtype in results], routine=routine)
    return [cast(node, dtype) for node, (_, dtype) in zip(nodes, results, strict=True)]
