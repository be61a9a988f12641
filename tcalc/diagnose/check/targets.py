"""What a kernel's tensors can be checked against: a program's results, its variables and their gradients."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.errors import TcalcError, suggest
from tcalc.graph.node import Node
from tcalc.interpreter import Value
from tcalc.job import Job
from tcalc.ops.sparse.tensor import dense
from tcalc.session import as_result


class Targets:
    def __init__(self, job: Job) -> None:
        self._job, variables = job, job.session.scope.names
        self._named: dict[str, Value] = {**variables, **job.results}
        self.assigned = {name for name, value in variables.items() if job.bindings.get(name) is not value}
        # A name that the program assigns means itself, also if it looks like a gradient's.
        self.gradients = {f"grad_{name}": name for name in variables if f"grad_{name}" not in self.assigned}
        # An input would always match itself, so a container's copy of it must not count as a result.
        self.inputs = variables.keys() - self.assigned - job.results.keys() - self.gradients.keys()
        self.results = {*self._named, *self.gradients} - self.inputs

    @property
    def forward(self) -> list[Node]:
        """What the gradients are taken of."""
        return [result for result in self._job.results.values() if isinstance(result, Node)]

    def nodes(self, names: Sequence[str], upstream: Value = None) -> list[Node]:
        job, named = self._job, self._named
        if wanted := list(dict.fromkeys(self.gradients[name] for name in names if name in self.gradients)):
            named = named | job.session.gradients(job.last_statement.value, wanted, upstream, job.bindings)
        for name in names:
            if name not in named:
                hint = (
                    "name each part of a tuple: out_0, out_1" if name == "out" else suggest(name, sorted(self.results))
                )
                raise TcalcError(f"there is no result, variable or gradient {name} to check", hint=hint)
        return [dense(as_result(named[name])) for name in names]
