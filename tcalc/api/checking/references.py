"""A reference as a graph, whether it was a program or PyTorch, and the names of its results."""

from __future__ import annotations

import cmath
import os
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tcalc.api.checking.runs import Arguments, is_tensor, leaves_of, snapshot, tensors_of
from tcalc.api.parameters import parameter_names
from tcalc.api.sessions import open_session, script_of
from tcalc.api.tensors import numpy_dtype
from tcalc.diagnose.check.targets import Targets
from tcalc.engine import Settings
from tcalc.errors import DTypeError, TcalcError, plural
from tcalc.graph.node import Node, ancestry
from tcalc.job import Job, Request
from tcalc.ops.guards import machine_arithmetic
from tcalc.ops.variables import without_names

if TYPE_CHECKING:
    from tcalc.api.pytorch.tracing import Traced

_COST_OF_A_NODE = 2000
"""In elements."""


class ReferenceGraph:
    def __init__(self, reference: str | Traced, inputs: Mapping[str, Any], settings: Settings) -> None:
        self._settings, self._is_verified = settings, False
        self.traced = traced = None if isinstance(reference, str) else reference
        self.returned = list(traced.returned) if traced else []
        self.numbers = traced.numbers if traced else {}
        self.state = traced.state if traced else []
        self.changed = {name: name for name in traced.changed} if traced else {}
        """For each input that the reference changes in place, the name of that result."""
        self.changed |= {name: f"{name} (in place)" for name in self.changed if name in (*self.returned, *self.numbers)}
        if not isinstance(reference, str):
            self._translate(reference, ())
            return
        self.session = open_session(settings, inputs)
        self.session.keeps_history = True  # The reference has to do every step again.
        with machine_arithmetic():
            job = Job(self.session, Request([script_of(reference)]))
        self.returned, self.targets = list(job.results), Targets(self.session, job.bindings, job.results)

    def _translate(self, traced: Traced, distrusted: Collection[int]) -> None:
        from tcalc.api.pytorch.translation import Translation

        # Notes on how a program is written are of no use to someone who did not write it.
        self.session = open_session(self._settings, notify=lambda note: None)
        self._translation = translation = Translation(traced.tape, self.session, distrusted)
        names = ["out"] if len(translation.results) == 1 else [f"out_{at}" for at in range(len(translation.results))]
        results = dict(zip(names, translation.results, strict=True))
        labels = [*self.returned, *self.numbers, *self.changed.values()]
        self.targets = Targets(self.session, translation.variables, results, labels)

    def verify(self, *, backward: bool) -> bool:
        """Before a verdict: makes a traced reference mean what it does to PyTorch. True if that changed it."""
        if not self.traced or self._is_verified:
            return False
        from tcalc.api.pytorch.holding import distrusted

        if steps := distrusted(self._translation, self.traced, backward=backward):
            self._translate(self.traced, steps)
        self._is_verified = backward
        return bool(steps)

    def nodes(self, names: Collection[str], upstream: Any = None) -> dict[str, Node]:
        return dict(zip(names, self.targets.nodes(list(names), upstream), strict=True))

    def names_for(self, results: Collection[str], among: Collection[str]) -> list[str]:
        """A program's result also goes by the name of a variable that holds it."""
        wanted = set(map(without_names, self.nodes(results).values()))
        return [name for name, node in self.nodes(among).items() if without_names(node) in wanted]

    @property
    def work(self) -> int:
        """What one run costs, in elements."""
        return sum(node.size + _COST_OF_A_NODE for node in ancestry(self.targets.forward))

    @property
    def weighted(self) -> list[str]:
        """The results that gradients are taken of. What was changed in place counts only if no other can."""
        return [
            name for name, node in self.nodes(self.returned).items() if node.dtype.is_inexact
        ] or self._changed_arguments

    @property
    def _changed_arguments(self) -> list[str]:
        return [result for name, result in self.changed.items() if name not in self.state]

    @property
    def unread_state(self) -> list[str]:
        """What the reference only keeps up to date, such as running statistics."""
        read = set(ancestry(self.targets.nodes([*self.returned, *self._changed_arguments]))) if self.state else set()
        old, new = self.targets.bindings, self.nodes([self.changed[name] for name in self.state])
        return [name for name in self.state if old.get(name) in {*ancestry([new[self.changed[name]]])} - read]

    def name_results(self, got: Any) -> dict[str, Any]:
        """A kernel's output, under the names of the reference's results."""
        if isinstance(got, str | os.PathLike):
            raise DTypeError("got must be tensors, and is a path", hint="read it with tcalc.load")
        if isinstance(got, Mapping) and self.traced and self.traced.keys:
            if missing := [key for key in self.traced.keys if key not in got and str(key) not in self.numbers]:
                raise TcalcError(f"the reference has a result {missing[0]!r}, and the kernel has not")
            got = [got.get(key) for key in self.traced.keys]
        elif isinstance(got, Mapping) and got and self.targets.results.issuperset(got):
            return dict(got)
        parts, names = self._flattened(got)
        if len(parts) != len(names):
            hint = 'to check only some, give check their names: got={"out_0": y}'
            count = f"{len(names)} {plural('result', len(names))}"
            raise TcalcError(f"the reference has {count}, and the kernel {len(parts)}", hint=hint)
        return dict(zip(names, parts, strict=True))

    def _flattened(self, got: Any) -> tuple[list[Any], list[str]]:
        """Its parts, and the results that they stand for. The reference's numbers may be left out."""
        if not self.traced:
            return list(leaves_of(got)), self.returned
        from torch.utils._pytree import tree_leaves

        from tcalc.api.pytorch.tracing import results_in

        if self.numbers and len(parts := results_in(got, is_tensor)) == len(self.traced.results):
            return parts, self.traced.results
        leaves = [leaf for leaf in tree_leaves(got) if leaf is not None]
        tensors = [leaf for leaf in leaves if is_tensor(leaf) or isinstance(leaf, np.generic)]
        return tensors or leaves, self.returned or self._changed_arguments

    def comparable(self, results: Mapping[str, Any]) -> Mapping[str, Any]:
        """With a dtype for each Python float."""
        nodes = self.nodes([name for name in self.numbers if isinstance(results.get(name), float)])
        floats = {name: self._as_float(name, results[name], y) for name, y in nodes.items() if y.dtype.is_inexact}
        return {**results, **floats} if floats else results

    def _as_float(self, name: str, got: float, node: Node) -> Any:
        """One that was read from a tensor is as coarse as its digits show, within what the inputs allow."""
        if (number := self.numbers[name]).tolerance:
            return number.value if cmath.isclose(got, number.value, rel_tol=number.tolerance) else got
        dtypes = {x.dtype for x in self.targets.bindings.values() if isinstance(x, Node) and x.dtype.kind == "f"}
        with np.errstate(over="ignore"):
            for dtype in sorted(dtypes, key=lambda dtype: -dtype.epsilon):
                if float(narrow := np.asarray(got, numpy_dtype(dtype))) == got:
                    return narrow
            return np.asarray(got, numpy_dtype(node.dtype))

    def results_of(self, output: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """With what the kernel made of its inputs. Where all results are in place, it need not return them."""
        in_place = {result: inputs[name] for name, result in self.changed.items() if name in inputs}
        if self.traced and (
            not self.traced.results or (output is None and (self.traced.returns_inputs or not self.returned))
        ):
            returned = zip(self.returned, self.traced.returns_inputs, strict=True)
            results = {result: inputs[name] for result, name in returned} | in_place
        else:
            results = {**self.comparable(self.name_results(output)), **in_place}
            given = self.names_for(results, self.returned)
            if missing := [name for name in self.returned if name not in given]:
                raise TcalcError(f"the reference has a result {missing[0]!r}, and the kernel has not")
        # What another thread or stream writes after the call is too late.
        return {name: snapshot(result) for name, result in results.items()}


def bindings_of(call: Arguments, kernel: Callable[..., Any] | None) -> tuple[dict[str, Any], list[str]]:
    """For a program: its inputs under the kernel's names, and a name for each tensor among them."""
    if kernel is None:
        return call.kwargs, []
    named = dict(zip(parameter_names(kernel, len(call.args)), call.args, strict=True)) | call.kwargs
    names = [
        name if x is given else f"{name}_{at}"
        for name, given in named.items()
        for at, x in enumerate(tensors_of(given))
    ]
    return {name: given for name, given in named.items() if not isinstance(given, str | None)}, names
