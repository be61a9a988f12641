"""`locate`: judging each submodule of a model on the inputs that it really got, so that no error is inherited."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator

import torch

from tcalc.api.checking.judge import KernelTest
from tcalc.api.checking.runs import Arguments
from tcalc.api.locate.calls import ModuleCall, calls_of
from tcalc.api.locate.judging import Judged, ModuleJudge
from tcalc.api.locate.report import report_of
from tcalc.api.reports import Report
from tcalc.api.sessions import warn
from tcalc.display.progress import Bar
from tcalc.errors import DTypeError
from tcalc.io.container import listing


def located(test: KernelTest, call: Arguments) -> Report:
    for role, given in (("model", test.kernel), ("reference", test.reference)):
        if not isinstance(given, torch.nn.Module):
            hint = "assert_correct takes functions"
            raise DTypeError(f"the {role} must be a torch.nn.Module, not {type(given).__name__}", hint=hint)
    theirs = dict(test.reference.named_modules(remove_duplicate=False))
    names = [name for name, _ in test.kernel.named_modules() if name in theirs]
    trainable = {name for name, x in test.reference.named_parameters() if test.backward and x.requires_grad}
    if frozen := [name for name, x in test.kernel.named_parameters() if name in trainable and not x.requires_grad]:
        warn(f"untested, since they are frozen in the model: the gradients of {listing(frozen)}")
    calls = calls_of(test.kernel, names, call, backward=test.backward)
    tree = _Tree(ModuleJudge(test, call, calls))
    with Bar(items=len(calls)) as bar, warnings.catch_warnings(action="ignore"):
        for done, each in enumerate(calls):
            bar.update(done / len(calls), done)
            tree.judge(each)
    return report_of([(each.name, tree.judged[each]) for each in calls])


class _Tree:
    def __init__(self, judge: ModuleJudge) -> None:
        self._judge = judge
        self.judged: dict[ModuleCall, Judged] = {}

    def judge(self, call: ModuleCall) -> None:
        """After its children."""
        if any(self.judged[child].verdict in ("wrong", "inherited") for child in call.children):
            self.judged[call] = Judged("inherited")
            return
        # Whether it does harm to overwrite an argument shows only when the child runs inside its parent.
        self.judged[call] = found = self._alone(call, lambda child: not (child.overwritten or child.is_in_place))
        suspects = list(self._overwriters(call))
        stubbed = list(self._stubs(call, lambda child: not child.is_in_place))
        if found.verdict == "wrong" and suspects and self._judge.judged(call, stubbed).verdict != "wrong":
            for suspect in suspects:
                remark = f"it overwrites {self.judged[suspect].overwritten[0]}, which is read again later"
                self.judged[suspect] = Judged("wrong", remark=remark)
            self.judged[call] = Judged("inherited")

    def _alone(self, call: ModuleCall, may_be_stubbed: Callable[[Judged], bool]) -> Judged:
        if not (stubbed := list(self._stubs(call, may_be_stubbed))):
            return self._judge.judged(call, ())
        if (own := self._judge.judged(call, stubbed)).verdict == "rounding":
            return own
        # It may share out the work among its children in another way than the reference does.
        whole = self._judge.judged(call, ())
        is_decisive = whole.verdict == "rounding" or (whole.verdict == "wrong" and own.verdict != "wrong")
        return whole if is_decisive or own.verdict == "unjudged" else own

    def _stubs(self, call: ModuleCall, may_be_stubbed: Callable[[Judged], bool]) -> Iterator[ModuleCall]:
        for child in call.children:
            is_settled = self.judged[child].verdict != "unjudged" and may_be_stubbed(self.judged[child])
            yield from [child] if is_settled else self._stubs(child, may_be_stubbed)

    def _overwriters(self, call: ModuleCall) -> Iterator[ModuleCall]:
        """The innermost ones."""
        for child in call.children:
            if self.judged[child].overwritten:
                yield from list(self._overwriters(child)) or [child]
