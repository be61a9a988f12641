"""Indices from a sort or an argmax are no noisy numbers. One is right if its element ties with the reference's."""

from __future__ import annotations

import math

import numpy as np

from tcalc.diagnose.check.models import Model
from tcalc.diagnose.check.simulation import RUNS
from tcalc.diagnose.check.subject import Subject
from tcalc.diagnose.check.trials import Trials
from tcalc.dtypes import FLOAT64, INT64, Array, numeric
from tcalc.graph.node import Node, ancestry
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.rebuild import rebuilt
from tcalc.ops.shape.creation import counting
from tcalc.ops.shape.gather import take
from tcalc.ops.shape.views import broadcast_to, flatten, reshape
from tcalc.session import Session
from tcalc.storage import ArrayStore, Store

_CHOOSERS = ("argsort", "argmax", "argmin")
_TIE = 5
"""In deviations of the two elements together."""


def chooser_of(result: Node) -> Node | None:
    """The one sort or argmax that a result comes from, through nothing but whole numbers."""

    def is_whole(node: Node) -> bool:
        return node.dtype.is_integer or node.dtype.is_bare_int

    order = ancestry([result], lambda node: is_whole(node) and node.op.name not in _CHOOSERS)
    choosers = [node for node in order if node.op.name in _CHOOSERS]
    return choosers[0] if len(choosers) == 1 and all(map(is_whole, order)) else None


def with_ties_forgiven(session: Session, trials: Trials, got: Store, subject: Subject, model: Model) -> Store | None:
    """`got` with the reference's index wherever its own is as good, or None if the result is more than indices."""
    if not (chooser := chooser_of(subject.result)) or not got.layout.size:
        return None
    (source,), right, given = chooser.args, subject.values.load().astype(np.int64), numeric(got.load())
    axes = chooser.params["axes"] if "axes" in chooser.params else (chooser.params["axis"],)
    length = math.prod(source.shape[axis] for axis in axes)
    # A descending sort counts from the far end, and a result may be any view: see what becomes of known indices.
    known = [broadcast_to(cast(n, INT64), chooser.shape) for n in (0, 1)] + [
        reshape(counting(chooser.size, INT64), chooser.shape)
    ]
    trials_of_it = [rebuilt([subject.result], {chooser: cast(each, chooser.dtype)})[subject.result] for each in known]
    *found, own = session.arrays([*trials_of_it, subject.reference.of(chooser)])
    zero, one, counted = (each.astype(np.int64) for each in found)
    direction = one - zero
    place = (counted - zero) * direction
    is_affine = (np.abs(direction) == 1).all() and place.min() >= 0 and place.max() < own.size
    if not is_affine or ((right - zero) * direction != own.reshape(-1)[place]).any():
        return None
    with np.errstate(invalid="ignore"):
        chosen = (given.astype(np.int64) - zero) * direction
    is_index = (chosen * direction + zero == given) & (chosen >= 0) & (chosen < length)
    picks = np.stack([np.where(is_index, chosen, 0), own.reshape(-1)[place].astype(np.int64)])
    coordinates = [np.broadcast_to(each, picks.shape) for each in np.unravel_index(place, chooser.shape)]
    for axis, along in zip(axes, np.unravel_index(picks, [source.shape[axis] for axis in axes]), strict=True):
        coordinates[axis] = along
    elements = np.ravel_multi_index(coordinates, source.shape)
    differs = is_index & (picks[0] != picks[1]) & ~_is_repeated(elements[0], place, is_index)
    is_tied = np.zeros(right.shape, bool)
    if differs.any():
        is_tied[differs] = _are_tied(session, trials, subject, model, chooser, elements[:, differs])
    return ArrayStore(np.where(is_tied, right, given))


def _is_repeated(elements: Array, place: Array, is_index: Array) -> Array:
    """Whether an element is also chosen for another place of the sort."""
    pairs = np.unique(np.stack([elements[is_index], place[is_index]]), axis=1)
    values, counts = np.unique(pairs[0], return_counts=True)
    return np.isin(elements, values[counts > 1])


def _are_tied(session: Session, trials: Trials, subject: Subject, model: Model, chooser: Node, pairs: Array) -> Array:
    both = take(flatten(chooser.args[0]), stored(ArrayStore(np.ascontiguousarray(pairs))))
    (values,) = session.stores([subject.reference.of(both)])
    (first, second), spread = values.load(), np.zeros(pairs.shape[1])
    if both.dtype.is_inexact:
        deviations = trials.simulation(Subject(both, subject.reference, values, None), model, RUNS).deviations()[0]
        spread = deviations.load().sum(0)
    with np.errstate(invalid="ignore"):
        is_equal = (first == second) | ((first != first) & (second != second))
        is_near = np.abs(first.astype(FLOAT64.storage) - second) < _TIE * spread
    # Of elements that are equal for every kernel, argmax gives the first.
    return is_near | (is_equal & (chooser.op.name == "argsort"))
