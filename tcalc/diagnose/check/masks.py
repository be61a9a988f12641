"""Leaving out the elements that do not count, such as padding."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tcalc.diagnose.diff.comparison import as_dense
from tcalc.errors import ShapeError, TcalcError
from tcalc.graph.node import Node
from tcalc.io import Stored
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.pointwise.logic import where
from tcalc.ops.reduce.reductions import any_
from tcalc.session import Session


def fits(mask: Node, result: Node) -> bool:
    return mask.ndim <= result.ndim and all(
        n in (1, m) for n, m in zip(mask.shape[::-1], result.shape[::-1], strict=False)
    )


def fitted(mask: Node, results: Mapping[str, Node]) -> list[str]:
    """The results that one mask is for."""
    if names := [name for name, result in results.items() if fits(mask, result)]:
        return names
    shapes = ", ".join(f"{name} {result.shape}" for name, result in results.items())
    raise ShapeError(f"where has the shape {mask.shape}, which does not broadcast to {shapes}")


def masked(session: Session, name: str, got: Stored, result: Node, mask: Node) -> tuple[Stored, Node]:
    """Both sides with the same exact values outside the mask."""
    if result.size and not np.all(session.arrays([any_(mask)])[0]):
        raise TcalcError(f"where is false everywhere, so nothing of {name} would be checked")
    if got.shape != result.shape:
        return got, result
    got = as_dense(got)
    # Whole numbers may be indices, whose ties are known only from their own graph.
    filler, result = (0, where(mask, result, 0)) if result.dtype.is_inexact else (result, result)
    (kept,) = session.stores([where(mask, stored(got), cast(filler, got.dtype))])
    kept.stored_as = got.stored_as
    return kept, result
