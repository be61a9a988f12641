"""Holding a translation against PyTorch, so that a mistranslation never gives a verdict.

The nodes must agree with PyTorch's run of the tape in float64. Where they do not, each operator is tried alone, and
PyTorch's word is taken for those that differ. The tape in turn must agree with a plain run of the reference.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tcalc.api.checking.runs import UPSTREAM_SEED
from tcalc.api.pytorch.origins import described
from tcalc.api.pytorch.state import deterministic
from tcalc.api.pytorch.tape import (
    Entry,
    Slot,
    Tape,
    as_recorded,
    in_double,
    is_inexact,
    plainly,
    tensors_in,
    widened,
    written_by,
)
from tcalc.api.pytorch.tracing import Traced
from tcalc.api.pytorch.translation import Translation
from tcalc.api.sessions import open_session
from tcalc.api.tensors import value_of
from tcalc.autodiff.reverse import gradients
from tcalc.errors import TcalcError
from tcalc.interpreter.values import mapped
from tcalc.ops.pointwise.elementwise import cast
from tcalc.ops.rebuild import rebuilt
from tcalc.ops.shape.creation import zeros
from tcalc.session import Session

_CLOSE, _GROSS = 1e-6, 1e-3
_CANCELLED = 1e-3
"""What is this small beside the largest element may be what cancellation has left, and is held to that one's error."""
_CHOOSING = ("sort", "argsort", "msort", "topk", "kthvalue", "median.dim")
"""Among ties any choice is right, and `check` knows that of tcalc's own ops."""
SIGNED = ("eig", "svd", "qr")
"""The signs of their vectors are a choice too."""
_FAILURES = (RuntimeError, ValueError, IndexError, TypeError)
Runner = Callable[[Mapping[str, Any]], list[Any]]


def distrusted(translation: Translation, traced: Traced, *, backward: bool, free: tuple[str, ...] = ()) -> set[int]:
    """The steps that PyTorch has to compute itself. Operators whose names start with one of `free` may differ."""
    tape = traced.tape
    wanted = (
        [name for name, x in tape.inputs.items() if name in traced.arguments or x.requires_grad] if backward else []
    )
    wanted = [name for name in wanted if is_inexact(x := tape.inputs[name]) and x.layout == torch.strided]
    _hold_tape(traced, wanted)
    with plainly():
        if _agrees(translation, wanted, _CLOSE):
            return set()
        steps: set[int] = set()
        choices = {entry.origin.step for entry in tape.entries if _name_of(entry).startswith(_CHOOSING + free)}

        def try_alone(entry: Entry, arguments: dict[str, Any]) -> Any:
            if entry.origin.step not in choices and not _agrees_alone(
                entry, arguments, translation.session, backward=backward
            ):
                steps.add(entry.origin.step)
            return as_recorded(entry._replace(records=False), arguments)

        tape.play(tape.spare(_leaves(tape, ())), try_alone)
        if not choices:
            again = Translation(tape, _quiet(translation.session), steps)
            if any(_agrees(again, names, _GROSS, counts_nan=False) is False for names in ([], wanted)):
                where = described(tape.entries[-1].origin)
                raise TcalcError(
                    f"tcalc's reading of the reference differs from PyTorch's own run, which ends{where or ' there'}"
                )
        return steps


def _quiet(session: Session) -> Session:
    return open_session(session.settings, notify=lambda note: None)


def _name_of(entry: Entry) -> str:
    return str(entry.func).removeprefix("aten.").lstrip("_").removeprefix("linalg_")


def _agrees_alone(entry: Entry, arguments: dict[str, Any], session: Session, *, backward: bool) -> bool:
    tape, tensors = Tape(), iter(tensors_in(arguments))

    def as_input(leaf: Any) -> Any:
        if isinstance(leaf, Slot):
            name = f"x{len(tape.inputs)}"
            tape.inputs[name], tape.slots[name] = next(tensors).detach(), Slot(leaf.dtype)
            return tape.slots[name]
        return leaf

    tape.entries = [entry._replace(arguments=mapped(entry.arguments, as_input))]
    written = written_by(entry.func, arguments)
    tape.written = {
        name for name, x in zip(tape.inputs, tensors_in(arguments), strict=True) if any(x is each for each in written)
    }
    tape.results = [*entry.results, *(tape.slots[name] for name in sorted(tape.written))]
    translation = Translation(tape, _quiet(session))
    if any(line.lacking for line in translation.lines[:1]) and len(translation.lines) == 1:
        return True
    # PyTorch lacks the gradients of some operands.
    groups = [[], *([name] for name, x in tape.inputs.items() if backward and entry.records and is_inexact(x))]
    return all(_agrees(translation, group, _CLOSE) is not False for group in groups)


def _outcome(run: Runner, tape: Tape, wanted: Sequence[str], leaves: Mapping[str, Any]) -> list[Any]:
    """The results, and then the gradients of their weighted sum."""
    with torch.enable_grad():
        results = run(tape.spare(leaves))
        ends = [(y, _weights(y, at)) for at, y in enumerate(results) if wanted and y.requires_grad]
        targets = [leaves[name] for name in wanted]
        found = (
            torch.autograd.grad([y for y, _ in ends], targets, [w for _, w in ends], allow_unused=True) if ends else ()
        )
    slopes = [
        torch.zeros_like(x) if g is None else g for x, g in zip(targets, found or [None] * len(targets), strict=True)
    ]
    return [x.detach().to_dense() for x in (*results, *slopes)]


def _weights(like: Any, at: int) -> Any:
    """They are the same numbers in any dtype."""
    generator = torch.Generator(like.device).manual_seed(UPSTREAM_SEED + at)
    parts = torch.randn(
        (2, *like.shape) if like.is_complex() else like.shape,
        generator=generator,
        device=like.device,
        dtype=torch.bfloat16,
    )
    return (torch.complex(*parts.float()) if like.is_complex() else parts).to(like.dtype)


def _leaves(tape: Tape, wanted: Sequence[str], change: Callable[[Any], Any] = lambda x: x) -> dict[str, Any]:
    return {name: change(x.detach()).requires_grad_(name in wanted) for name, x in tape.inputs.items()}


def _agrees(
    translation: Translation, wanted: Sequence[str], tolerance: float, *, counts_nan: bool = True
) -> bool | None:
    """None if PyTorch cannot tell."""
    tape = translation.tape
    try:
        theirs = _outcome(lambda inputs: tape.play(inputs, in_double), tape, wanted, _leaves(tape, wanted, widened))
    except _FAILURES:
        return None
    try:
        ours = _in_double(translation, wanted, theirs)
    except TcalcError:
        return False
    if [x.shape for x in ours] != [x.shape for x in theirs]:
        return False
    sizes = [float(x.abs().nan_to_num(0, 0, 0).max()) if x.numel() and is_inexact(x) else 0.0 for x in theirs]
    floors = [_CANCELLED * (size + _CANCELLED * max(sizes)) for size in sizes]
    wrong = [~_is_close(*each, tolerance, counts_nan=counts_nan) for each in zip(ours, theirs, floors, strict=True)]
    if not any(mask.any() for mask in wrong):
        return True
    # Some defaults depend on the dtype, as the eps of rms_norm does. Then the run in its own dtypes sides with us.
    with contextlib.suppress(*_FAILURES):
        own = _outcome(lambda inputs: tape.play(inputs, as_recorded), tape, wanted, _leaves(tape, wanted))
        triples = [[widened(x[mask] * 1.0) for x in each] for *each, mask in zip(ours, theirs, own, wrong, strict=True)]
        return all(not len(c) or _distance(a, c) < _distance(b, c) for a, b, c in triples)
    return False


def _in_double(translation: Translation, wanted: Sequence[str], theirs: Sequence[Any]) -> list[Any]:
    nodes, targets = list(translation.results), [translation.variables[name] for name in wanted]
    ends = [(y, _weights(theirs[at], at)) for at, y in enumerate(nodes) if wanted and y.dtype.is_inexact]
    shares = [gradients(y, targets, cast(value_of("upstream", weights), y.dtype)) for y, weights in ends]
    for at, x in enumerate(targets):
        found = [share for each in shares if (share := each[at])] or [zeros(x.shape, x.dtype)]
        nodes.append(sum(found[1:], found[0]))
    wide = rebuilt(nodes, widen=True)
    stores: list[Any] = translation.session.fork(quiet=True).stores([wide[node] for node in nodes])
    tensors = (
        torch.from_numpy(np.array(x.load())) if x.device is None else torch.from_dlpack(x.view(x.layout))
        for x in stores
    )
    return [x.to(like.device) for x, like in zip(tensors, theirs, strict=True)]


def _is_close(ours: Any, theirs: Any, floor: float, tolerance: float, *, counts_nan: bool) -> Any:
    if not is_inexact(theirs):
        return ours == theirs
    is_close = torch.isclose(ours, theirs, tolerance, tolerance * floor, equal_nan=True)
    return is_close if counts_nan else is_close | ~theirs.isfinite()


def _distance(a: Any, b: Any) -> float:
    return float((a - b).abs().masked_fill(a == b, 0).sum())


def _hold_tape(traced: Traced, wanted: Sequence[str]) -> None:
    """A trace does not see hooks, the backward of an `autograd.Function`, or writes through a pointer."""
    try:
        _compare_runs(traced, wanted, traced.values)
    except TcalcError as difference:
        # Atomic additions come in another order each time, so the difference may only be their rounding.
        try:
            with deterministic(), warnings.catch_warnings(action="ignore"):
                _compare_runs(traced, wanted, _own_outcome(traced, [], _own_leaves(traced, [])))
        except (TcalcError, *_FAILURES):
            raise difference from None


def _own_leaves(traced: Traced, wanted: Sequence[str]) -> dict[str, Any]:
    """The reference reads its parameters for itself, so only its arguments can be new leaves."""
    leaves = _leaves(traced.tape, wanted)
    return traced.tape.inputs | {name: leaves[name] for name in traced.arguments}


def _own_outcome(traced: Traced, wanted: Sequence[str], leaves: Mapping[str, Any]) -> list[Any]:
    try:
        return _outcome(traced.again, traced.tape, wanted, leaves)
    finally:
        traced.restore()


def _compare_runs(traced: Traced, wanted: Sequence[str], values: Sequence[Any]) -> None:
    """`values` are the results of a run of the reference."""
    tape, count, tolerance = traced.tape, len(traced.values), traced.tape.tolerance

    def replay(inputs: Mapping[str, Any]) -> list[Any]:
        with plainly():
            return tape.play(inputs, as_recorded)

    with torch._C._AutoDispatchBelowAutograd(), contextlib.suppress(*_FAILURES):
        if not _are_close(replay(tape.spare(tape.inputs)), values, tolerance):
            raise TcalcError("the reference changes a tensor in a way that cannot be traced, such as through a pointer")
    hint = "write a straight-through estimator as x + (f(x) - x).detach(), and leave hooks out"
    cause = traced.hidden_backward or "a hook"
    # PyTorch lacks the gradients of some operands, so the second try has only those that the user marked.
    for names in filter(None, (wanted, [name for name in wanted if tape.inputs[name].requires_grad])):
        with contextlib.suppress(*_FAILURES):
            leaves = _own_leaves(traced, names)
            own, played = _own_outcome(traced, names, leaves), _outcome(replay, tape, names, leaves)
            if not _are_close(own[:count], played[:count], tolerance):
                break  # It keeps state of its own, such as a generator.
            if not _are_close(own[count:], played[count:], tolerance):
                raise TcalcError(
                    f"the reference's own gradients are not those of its operators, as with {cause}", hint=hint
                )
            return
    if wanted and traced.hidden_backward:
        raise TcalcError(f"the reference has {cause}, and cannot be run again to test its gradients", hint=hint)


def _are_close(first: Sequence[Any], second: Sequence[Any], tolerance: float) -> bool:
    """In norm, and no tensor is held tighter than the rounding of the largest."""
    if [x.shape for x in first] != [x.shape for x in second]:
        return False
    with plainly():
        pairs = [
            [widened(x.detach().to_dense() if is_inexact(x) else x.double()).nan_to_num(0, 0, 0) for x in pair]
            for pair in zip(first, second, strict=True)
        ]
        errors, sizes = [float((a - b).norm()) for a, b in pairs], [float(b.norm()) for _, b in pairs]
    return not any(
        error > tolerance * (size + tolerance * max(sizes)) for error, size in zip(errors, sizes, strict=True)
    )
