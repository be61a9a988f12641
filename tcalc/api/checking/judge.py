"""Judging what a caller in Python hands over: a kernel to run, or its results."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tcalc import io
from tcalc.api.checking.references import ReferenceGraph, bindings_of
from tcalc.api.checking.runs import Arguments, Run, RunRequest, is_tensor, require_torch, run_plainly, tensors_of
from tcalc.api.devices import Visit, is_instance
from tcalc.api.tensors import container_of, stored_of, value_of
from tcalc.diagnose import scan
from tcalc.diagnose.check import breaches, masks, verdict
from tcalc.diagnose.check.checker import LARGEST_SHORTCUT, Inquiry
from tcalc.diagnose.check.findings import Finding, Verdicts
from tcalc.diagnose.check.shortcuts import Allowance
from tcalc.diagnose.diff.comparison import Comparison, as_dense
from tcalc.diagnose.diff.mismatches import Hint
from tcalc.dtypes import BOOL
from tcalc.engine import Settings
from tcalc.errors import DTypeError, TcalcError, suggest
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter.values import as_tensor

Answer = TypeVar("Answer")
_LIKE_THE_REFERENCE = 8
"""A kernel takes the reference's shortcut only if its error is within this multiple of that of the reference's run."""


class KernelTest(NamedTuple):
    """The arguments of `assert_correct`, but for the inputs. For `check`, there is no kernel."""

    kernel: Any
    reference: Any
    backward: bool
    allowance: Allowance
    where: Any
    scratch: Sequence[str]
    engine: str | None
    threads: int | None = None

    def judging(self, ask: Callable[[Judge], Answer], call: Arguments, got: Any = None) -> Answer:
        """A judge holds much memory, so it lives only while it is asked."""
        with Visit() as visit:
            return ask(self._judge(visit, call, got))

    def _judge(self, visit: Visit, call: Arguments, got: Any) -> Judge:
        """Unless an engine is named, little work is done on the host, wherever its tensors lie."""
        source, owner = self.reference, getattr(self.reference, "__self__", self.reference)
        tensors = tensors_of([call, got, list(owner.parameters()) if is_instance(owner, "torch.nn", "Module") else ()])
        if self.engine or sum(math.prod(tensor.shape) for tensor in tensors) > 2 * scan.WORTH_A_DEVICE:
            visit.place(self.engine, tensors)
        if isinstance(source, str):
            inputs, names = bindings_of(call, self.kernel)
        else:
            require_torch("a reference that is no program")
            from tcalc.api.pytorch.tracing import trace

            source = trace(source, *call, is_reference=True)
            inputs, names = source.tape.inputs, source.arguments
        graph = ReferenceGraph(source, inputs, Settings(visit.engine, threads=self.threads))
        is_large = max((node.size for node in ancestry(graph.targets.forward)), default=0) > 4 * scan.WORTH_A_DEVICE
        if is_large and not self.engine and visit.engine == "numpy" and visit.place(None, tensors, inputs) != "numpy":
            graph = ReferenceGraph(source, inputs, Settings(visit.engine, threads=self.threads))
        return Judge(self, graph, call, names)


class Judge:
    def __init__(self, test: KernelTest, graph: ReferenceGraph, call: Arguments, names: Sequence[str]) -> None:
        """`names` has one for each tensor in the call."""
        self.test, self.graph, self._call, self.names = test, graph, call, names
        self.scratch = self.tensors_named(test.scratch, "scratch")

    def verified_run(self) -> Run:
        """The kernel's, once the reference is known to mean what it does to PyTorch."""
        self.graph.verify(backward=self.test.backward)
        return self.run(self.test.kernel, backward=self.test.backward)

    def verdicts_on_results(self, got: Any, upstream: Any) -> Verdicts:
        graph = self.graph
        keys = graph.traced.keys if graph.traced else []
        if isinstance(got, Mapping) and not (keys and {*keys} <= {*got}):
            if missing := [key for key, tensor in (got if isinstance(got, dict) else {}).items() if tensor is None]:
                raise DTypeError(f"got[{missing[0]!r}] is None, and no tensor")
            if not got:
                raise TcalcError("got is empty, so there is nothing to check")
        else:
            others = {key: x for key, x in got.items() if key not in keys} if isinstance(got, Mapping) else {}
            got = graph.name_results(got) | {key: x for key, x in others.items() if key in graph.targets.results}
        got = graph.comparable(got)
        members, unsteady = container_of("got", got), self._unsteady(got)
        outputs = {key: members.get(key) for key in members.keys() if key not in unsteady}  # noqa: SIM118
        graph.verify(backward=(has_gradients := any(name in graph.targets.gradients for name in outputs)))
        if upstream is not None and not has_gradients:
            raise TcalcError("upstream has no meaning without a gradient to check", hint='as in got={"grad_x": x.grad}')
        if isinstance(upstream, tuple | list) and len(upstream) == len(graph.returned):
            upstream = {name: part for name, part in zip(graph.returned, upstream, strict=True) if part is not None}
        elif (
            not isinstance(upstream, dict) and len(graph.weighted) == 1 and (graph.changed or len(graph.returned) == 1)
        ):
            upstream = {graph.weighted[0]: upstream}
        return self._judged(outputs, upstream, Inquiry(self.test.allowance), self.test.where)

    def run(
        self, kernel: Callable[..., Any], *, backward: bool, upstream: float | None = None, ignored: Sequence[str] = ()
    ) -> Run:
        """On copies of the inputs. The upstream gradient is `upstream` or else random, and 0 for those `ignored`."""
        graph = self.graph
        request = RunRequest(kernel, self._call, self.names, graph.results_of, unread=graph.unread_state)
        run = self._run(self._with_backward(request, upstream, ignored) if backward else request)
        if any(tuple(run.upstream[name].shape) != y.shape for name, y in graph.nodes(run.upstream).items()):
            return run._replace(gradients={}, upstream={})  # the report is about the shape
        return run

    def verdicts_on(self, run: Run, where: Any = None, scratch: Collection[str] = ()) -> Verdicts:
        """`where` counts if the test has no mask, and `scratch` beside the test's own."""
        graph, allowance, spare = (
            self.graph,
            self.test.allowance,
            {*self.scratch, *scratch, *self._unsteady(run.results)},
        )
        where = where if self.test.where is None else self.test.where
        skipped = {name if name in graph.numbers else graph.changed.get(name) for name in spare}
        outputs = {name: stored_of(name, got) for name, got in run.tensors.items() if name not in skipped}
        if not outputs:
            raise TcalcError("scratch names every result, so there is nothing to check")
        inputs = [x for x in graph.targets.bindings.values() if isinstance(x, Node)]
        forward = self.graph.nodes([name for name in outputs if name in run.results])
        coarse = (breaches.too_coarse(name, outputs[name], y, inputs, allowance.compute) for name, y in forward.items())
        broken: dict[str, Finding] = {finding.comparison.name: finding for finding in coarse if finding}
        changes = [
            breaches.changed(graph.session, name, stored_of(name, after), stored_of(name, before))
            for name, after, before in run.changed
            if name not in spare and name not in graph.changed
        ]
        changes += [breaches.overrun(name, stored_of(name, tensor), count) for name, tensor, count in run.overrun]
        inquiry = Inquiry(allowance, is_brief=not (broken or changes))
        verdicts = self._judged(outputs, dict(run.upstream) or None, inquiry, where)
        unpaired = {graph.changed.get(name, name) for name in run.unpaired}
        broken |= {x.comparison.name: _unpaired(x, run) for x in verdicts.failures if x.comparison.name in unpaired}
        findings = [broken.get(finding.comparison.name, finding) for finding in verdicts.findings]
        return Verdicts([*findings, *changes]) if broken or changes else verdicts

    def reference_run(self, run: Run) -> Run | None:
        """The reference's own run, for the same tensors: PyTorch's if they are PyTorch's, and else tcalc's."""
        upstream = dict(run.upstream) or None
        if self._runs_in_pytorch:
            own = self._own_run(run.tensors, upstream)
        else:
            nodes = self.graph.nodes(run.tensors, _weights(upstream))
            own = dict(zip(nodes, self.graph.session.stores(list(nodes.values())), strict=True))
        results = {name: x for name, x in own.items() if name in run.results}
        gradients = {name.removeprefix("grad_"): x for name, x in own.items() if name not in results}
        return Run(results, [], gradients, run.upstream) if own else None

    def _unsteady(self, results: Mapping[str, Any]) -> list[str]:
        """The numbers that the reference itself does not give twice, such as a time."""
        numbers = {name: x.value for name, x in self.graph.numbers.items() if x.tolerance and x.value == x.value}
        given = {name: results[name] for name in numbers if name in results and not is_tensor(results[name])}
        differing = [name for name, y in given.items() if y != numbers[name]]
        own = self._own_run(differing, None) if differing and self._runs_in_pytorch else {}
        return [name for name, y in own.items() if (as_dense(y).load() != numbers[name]).any()]

    def _with_backward(self, request: RunRequest, upstream: float | None, ignored: Sequence[str]) -> RunRequest:
        """A kernel may name a program's variables, so those may get an upstream gradient too."""
        graph, variables, where = self.graph, self.graph.session.scope.names, self.test.where
        assigned = [] if graph.traced else sorted(n for n in graph.targets.assigned if isinstance(variables[n], Node))
        weighted = [*graph.weighted, *assigned]
        if isinstance(where, Mapping):
            where = {name: mask for name, mask in where.items() if name in weighted}
        chosen = self._masks(where, graph.nodes([*graph.returned, *graph.changed.values(), *assigned]))
        return request._replace(
            weighted=weighted,
            first=graph.names_for(graph.weighted[:1], weighted),
            masks=chosen | dict.fromkeys(ignored, False),
            upstream={} if upstream is None else dict.fromkeys(weighted, upstream),
        )

    def tensors_named(self, given: Sequence[str], keyword: str) -> set[str]:
        """The tensors that a keyword names, as the reference or the kernel calls them, or a list that holds them."""
        held = self.graph.traced.held if self.graph.traced else ()
        known = {name: {name} for name in (*self.names, "upstream", *self.graph.numbers, *held)}
        for spelled, name in zip(bindings_of(self._call, self.test.kernel)[1], self.names, strict=False):
            for each in {spelled, *(whole.rpartition("_")[0] for whole in (spelled, name) if whole[-1].isdigit())}:
                known[each] = known.get(each, set()) | ({name} if each not in self.names else set())
        if unknown := [name for name in given if name not in known]:
            hint = suggest(str(unknown[0]), known) or f"they are {', '.join(self.names)} and upstream"
            raise TcalcError(f"{keyword} names {unknown[0]!r}, which is no tensor among the inputs", hint=hint)
        return {name for each in given for name in known[each]}

    def _run(self, request: RunRequest) -> Run:
        tensors = tensors_of(request.call)
        if any(is_instance(tensor, "jax", "Array") for tensor in tensors):
            from tcalc.api.checking.jax_runs import run_jax

            return run_jax(request)
        is_torch = any(is_instance(tensor, "torch", "Tensor") for tensor in tensors)
        if is_torch or (self.graph.traced and not tensors):
            from tcalc.api.pytorch.running import run_torch

            return run_torch(request, self.graph.traced)
        return run_plainly(request)

    def _masks(self, where: Any, results: Mapping[str, Node]) -> dict[str, Any]:
        """By result. A lone mask is for every forward result that it fits, since a gradient has another's shape."""
        if where is None:
            return {}
        if not isinstance(where, Mapping):
            forward = {name: node for name, node in results.items() if name not in self.graph.targets.gradients}
            return dict.fromkeys(masks.fitted(_mask(where), forward or results), where)
        for name, mask in where.items():
            if name not in results:
                hint = suggest(str(name), results) or f"those are {', '.join(results)}"
                raise TcalcError(f"where has a mask for {name!r}, which is not among the results", hint=hint)
            masks.fitted(_mask(mask), {name: results[name]})
        return dict(where)

    def _judged(self, outputs: Mapping[str, io.Stored], upstream: Any, asked: Inquiry, where: Any) -> Verdicts:
        """The defaults pass whatever PyTorch's own run of the reference does here."""
        session, targets = self.graph.session, self.graph.targets
        results = self.graph.nodes(outputs, _weights(upstream))
        chosen = self._masks(where, results)

        def check(got: Mapping[str, io.Stored], inquiry: Inquiry) -> Verdicts:
            pairs = {name: (tensor, results[name]) for name, tensor in got.items()}
            pairs |= {
                name: masks.masked(session, name, *pairs[name], _mask(chosen[name])) for name in chosen.keys() & got
            }
            named = [(name, tensor) for name, (tensor, _) in pairs.items()]
            return verdict.check(session, [node for _, node in pairs.values()], named, inquiry, targets.forward)

        verdicts = check(outputs, asked)
        # An explicit `compute` turns off the shortcuts that would be granted.
        may_be_granted = verdicts.failures and self._runs_in_pytorch and not asked.allowance.compute
        if not may_be_granted or not (own := self._own_run(outputs, upstream)):
            return verdicts
        usual = check(own, asked._replace(is_honest=True))
        if not usual.needs or verdicts.largest_error > min(LARGEST_SHORTCUT, _LIKE_THE_REFERENCE * usual.largest_error):
            return verdicts.beside(usual)
        again = check(outputs, asked._replace(allowance=usual.needs))
        return again._replace(granted=usual.needs) if not again.failures or not verdicts.needs else verdicts

    @property
    def _runs_in_pytorch(self) -> bool:
        return bool(self.graph.traced) and all(is_instance(x, "torch", "Tensor") for x in tensors_of(self._call))

    def _own_run(self, wanted: Collection[str], upstream: Any) -> dict[str, io.Stored]:
        graph = self.graph
        has_gradients = any(name in graph.targets.gradients for name in wanted)
        if has_gradients and not isinstance(upstream, dict):
            return {}
        weights = {name: 1.0 if given is None else given for name, given in upstream.items()} if has_gradients else {}
        request = RunRequest(
            self.test.reference, self._call, self.names, graph.results_of, list(weights) or None, {}, weights
        )
        # PyTorch lacks some backward passes, and refuses others after a change in place.
        with contextlib.suppress(RuntimeError, AssertionError, TcalcError):
            return {name: stored_of(name, x) for name, x in self._run(request).tensors.items() if name in wanted}
        return {}


def _unpaired(finding: Finding, run: Run) -> Finding:
    """What stood in for a missing partner does not match, so the reference does something that cannot be checked."""
    name, got = finding.comparison.name, finding.comparison.got
    if name in run.results:
        kind, advice = "buffer", f'give it that name, or if it is not needed, pass scratch=["{name}"]'
    else:
        kind, advice = "trainable parameter", "give it the reference's name, or freeze it there: requires_grad_(False)"
    comparison = Comparison(name, got, got, hints=(Hint("partner", advice),))
    return Finding(comparison, "inconclusive", None, breach=f"the kernel has no {kind} with this name or these values")


def _weights(upstream: Any) -> Any:
    if isinstance(upstream, dict):
        return {name: _weights(part) for name, part in upstream.items()}
    if isinstance(upstream, tuple | list):
        return tuple(map(_weights, upstream))
    return None if upstream is None else value_of("upstream", upstream)


def _mask(given: Any) -> Node:
    if (mask := as_tensor(value_of("where", given))).dtype.concrete is not BOOL:
        raise DTypeError(f"where must be a mask of bools, and has the dtype {mask.dtype}", hint="as in mask != 0")
    return mask
