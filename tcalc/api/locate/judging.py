"""The verdict on one call of a module."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tcalc.api.checking.judge import KernelTest
from tcalc.api.checking.runs import Arguments
from tcalc.api.locate.calls import ModuleCall, calls_of, is_same
from tcalc.api.locate.replays import OUT, IsolatedCall, Side, TorchRun, text_of
from tcalc.api.locate.state import is_in_cache, rebuilt, state_kept, tensors_by_path
from tcalc.api.pytorch.tape import is_inexact
from tcalc.diagnose.check.findings import VERDICTS, Verdicts
from tcalc.diagnose.check.shortcuts import Allowance
from tcalc.errors import TcalcError


class Judged(NamedTuple):
    verdict: str
    """One of `check`'s, or `inherited` above a wrong module, or `unjudged` for one that is left to its parent."""
    verdicts: Verdicts = Verdicts([])
    remark: str = ""
    overwritten: Sequence[str] = ()
    """The arguments that it changes, and its namesake does not."""
    is_in_place: bool = False
    """Whether its namesake changes an argument, which a stub would not do."""


class ModuleJudge:
    def __init__(self, test: KernelTest, call: Arguments, calls: Sequence[ModuleCall]) -> None:
        self._call, self._calls = call, calls
        self._conventions: set[str] = set()
        """Keywords that the two sides are seen to fill in different ways, to the same effect."""
        self._excused: dict[ModuleCall, Collection[str]] = {}
        """For each call, the keywords for which its namesake had its own tensors."""
        theirs = dict(test.reference.named_parameters(remove_duplicate=False))
        pairs = [(x, theirs[name]) for name, x in test.kernel.named_parameters() if name in theirs]
        devices = {mine.device: other.device for mine, other in pairs}
        dtypes = {a.dtype: b.dtype for a, b in pairs if a.is_floating_point() and 1 < a.itemsize < b.itemsize}

        def converted(x: Any) -> Any:
            return x.to(devices.get(x.device, x.device), dtypes.get(x.dtype, x.dtype), copy=True)

        self._model, self._reference = Side(test.kernel), Side(test.reference, converted)
        self._widened = dtypes
        self._is_strict = bool(test.allowance.compute)
        # Widening the inputs for the reference must not oblige the model to work that wide.
        narrow = next((Allowance.named(str(dtype).removeprefix("torch.")).compute for dtype in dtypes), None)
        self._test = test._replace(allowance=test.allowance._replace(compute=test.allowance.compute or narrow))

    def judged(self, recorded: ModuleCall, stubbed: Sequence[ModuleCall]) -> Judged:
        """A fused attention may be given no mask where a plain one needs it. So the namesake may have its own."""
        known = self._own_keywords(recorded) if self._conventions else {}
        first = self._attempt(recorded, stubbed, {name: known[name] for name in self._conventions & known.keys()})
        if first.verdict == "rounding" or (keywords := self._own_keywords(recorded)).keys() <= self._conventions:
            return first
        if (second := self._attempt(recorded, stubbed, keywords)).verdict == "rounding":
            self._conventions.update(keywords)
        return first if second.verdict == "unjudged" else second

    def _own_keywords(self, recorded: ModuleCall) -> dict[str, Any]:
        """The tensors that the namesake gets in the reference's own run, where the model's are of another kind."""
        twin, mine = self._twins.get(recorded), recorded.call.kwargs
        theirs = {name: x for name, x in (twin.call.kwargs if twin else {}).items() if torch.is_tensor(x)}
        return {name: x.detach() for name, x in theirs.items() if _kind(x) != _kind(mine.get(name))}

    @functools.cached_property
    def _twins(self) -> dict[ModuleCall, ModuleCall]:
        side, waiting = self._reference, defaultdict(list)
        with contextlib.suppress(Exception):  # then each namesake is only given what the model's module got
            call = rebuilt(self._call, lambda path, x: side.convert(x))
            for twin in calls_of(side.root, {each.name for each in self._calls}, call, backward=False):
                waiting[twin.name].append(twin)
        return {each: waiting[each.name].pop(0) for each in self._calls if waiting[each.name]}

    def _attempt(self, recorded: ModuleCall, stubbed: Sequence[ModuleCall], keywords: Mapping[str, Any]) -> Judged:
        try:
            isolated = IsolatedCall(self._model.root, recorded, stubbed, self._excused)
            judged = self._judged(recorded, isolated, self._reference._replace(keywords=keywords))
        except Exception as error:  # such as a namesake that takes other arguments
            return Judged("unjudged", remark=getattr(error, "message", "") or f"{type(error).__name__}: {error}")
        self._excused[recorded] = keywords.keys()
        return judged

    def _judged(self, recorded: ModuleCall, isolated: IsolatedCall, namesake: Side) -> Judged:
        got, expected = (isolated.torch_run(side, backward=self._test.backward) for side in (self._model, namesake))
        if (recorded.name or isolated.stubbed) and not _repeats(got, recorded):
            raise TcalcError("by itself, it does not give what it gave inside the model")
        plain = {text_of(path) for path in tensors_by_path(isolated.arguments) if not is_in_cache(path)}
        overwritten = [name for name in got.written if name in plain and name not in expected.written]
        passed = Judged("rounding", overwritten=overwritten, is_in_place=not plain.isdisjoint(expected.written))
        mine, theirs = got.written | got.results, expected.written | expected.results
        names = _compared({name: x for name, x in mine.items() if name not in overwritten}, theirs)
        is_identical = _agree(mine, theirs, names) and _agree(got.gradients, expected.gradients, expected.gradients)
        is_identical &= _agree(got.state, expected.state, got.state | expected.state)
        if not (names or expected.state) or (is_identical and not self._is_strict):
            return passed
        like = {name: (theirs | mine)[name] for name in names}

        def picked(tensors: Mapping[str, Any]) -> dict[str, Any]:
            # What one side forgot to put in a cache has the wrong shape.
            return {name: self._as(tensors[name], x) if name in tensors else torch.zeros(0) for name, x in like.items()}

        def picked_from_model(tensors: Mapping[str, Any]) -> dict[str, Any]:
            # A result that is cut off from its inputs gives them gradients of zero.
            return {
                name: x.detach().requires_grad_() if is_inexact(x) and not x.requires_grad else x
                for name, x in picked(tensors).items()
            }

        kernel, reference = isolated.function(self._model, picked_from_model), isolated.function(namesake, picked)
        test = self._test._replace(
            kernel=kernel, reference=reference, backward=bool(expected.gradients), scratch=list(isolated.inputs)
        )
        with state_kept(*(side.root.get_submodule(recorded.name) for side in (self._model, self._reference))):
            verdicts = test.judging(
                lambda judge: judge.verdicts_on(judge.verified_run()), Arguments((), isolated.inputs)
            )
        verdict = max((finding.verdict for finding in verdicts.findings), key=VERDICTS.index)
        return passed._replace(verdict=verdict, verdicts=verdicts._replace(findings=verdicts.failures))

    def _as(self, x: Any, like: Any) -> Any:
        """A result of the reference goes back to the model's dtype only if its inputs were widened from that."""
        if not (torch.is_tensor(x) and torch.is_tensor(like)):
            return x
        return x.to(like.device, like.dtype if self._widened.get(like.dtype) == x.dtype else x.dtype)


def _kind(given: Any) -> object:
    return torch.is_tensor(given) and (given.ndim, given.is_floating_point())


def _repeats(torch_run: TorchRun, recorded: ModuleCall) -> bool:
    """It does not if it depends on state that its parent sets, on autocast, or on chance."""

    def is_near(new: Any, old: Any) -> bool:
        if is_same(new, old) or new.shape != old.shape or not old.is_floating_point():
            return is_same(new, old)
        a, b = (x.detach().double().nan_to_num(0, 0, 0) for x in (new, old))
        return bool((a - b).norm() <= 16 * torch.finfo(old.dtype).eps * b.norm())

    outputs = tensors_by_path(recorded.output).items()
    pairs = [(torch_run.results.get(text_of((OUT, *path))), x) for path, x in outputs if not is_in_cache(path)]
    return all(new is not None and is_near(new, old) for new, old in pairs)


def _compared(mine: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    """All but the outputs that only one side gives, such as the weights of an attention."""
    outputs = {name for name in {*mine, *theirs} if name.partition(".")[0] == OUT}
    tensors = {name for name in outputs if any(torch.is_tensor(each.get(name)) for each in (mine, theirs))}
    if tensors and not tensors & {*mine} & {*theirs}:
        raise TcalcError("its namesake gives its results in another form")
    return [name for name in {**theirs, **mine} if name not in outputs or (name in mine and name in theirs)]


def _agree(mine: Mapping[str, Any], theirs: Mapping[str, Any], names: Collection[str]) -> bool:
    """Equal NaNs show nothing."""
    return all(name in mine and name in theirs and is_same(mine[name], theirs[name], equal_nan=False) for name in names)
