"""What the reference has and a kernel leaves out, as honest ones do: a gradient, a buffer, a number."""

from __future__ import annotations

from tcalc.api.checking.judge import Judge
from tcalc.api.checking.runs import Run
from tcalc.api.sessions import warn
from tcalc.diagnose.check.findings import Verdicts
from tcalc.diagnose.diff.mismatches import Hint
from tcalc.graph.node import ancestry
from tcalc.io.container import listing


def final_verdicts(judge: Judge, run: Run) -> Verdicts:
    """For the user: a pass comes with a note on what it does not cover, and a failure with a hint if one is found."""
    verdicts = judge.verdicts_on(run)
    if verdicts.failures:
        return _with_hint(judge, run, verdicts)
    if names := _untested(judge, run, verdicts):
        warn(f"untested, since the kernel has nothing to compare: {listing(names)}")
    return verdicts


def _untested(judge: Judge, run: Run, verdicts: Verdicts) -> list[str]:
    graph, names = judge.graph, []
    if traced := graph.traced:
        names += [*traced.numbers, *(graph.changed[name] for name in traced.state if traced.held[name].is_owed)]
        names += [f"grad_{name}" for name in traced.trainable] if run.upstream else []
    weighted = graph.names_for(run.upstream, run.results)
    detached = [name for name in run.results if name not in weighted]
    differentiated = {graph.targets.bindings.get(name) for name in run.gradients}
    for name, y in graph.nodes(graph.names_for(graph.weighted, detached)).items():
        if differentiated.intersection(ancestry([y], lambda x: x.op.adjoint is not None)):
            names.append(f"the gradient through {name}")
    settled = {*judge.scratch, *(finding.comparison.name for finding in verdicts.findings)}
    return [name for name in names if name not in settled]


def _with_hint(judge: Judge, run: Run, verdicts: Verdicts) -> Verdicts:
    """Many backward passes ignore the upstream gradient of such results as an attention's logsumexp."""
    names, failure = list(run.upstream), verdicts.failures[0]
    if len(names) < 2 or failure.breach or failure.comparison.name in run.results:
        return verdicts
    for ignored in (names[1:], names[:1]):
        if not judge.verdicts_on(judge.run(judge.test.kernel, backward=True, ignored=ignored)).failures:
            text = f"the gradient through {listing(ignored)} is off. To leave it out, use .detach() in the reference"
            hinted = failure._replace(comparison=failure.comparison._replace(hints=(Hint("detached", text),)))
            return verdicts._replace(findings=[hinted if each is failure else each for each in verdicts.findings])
    return verdicts
