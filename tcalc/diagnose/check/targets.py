"""What a kernel's tensors can be checked against: a program's results, its variables and their gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tcalc.errors import TcalcError, suggest
from tcalc.graph.node import Node
from tcalc.interpreter import Value
from tcalc.ops.sparse.tensor import dense
from tcalc.session import Result, Session, as_result


class Targets:
    def __init__(
        self, session: Session, bindings: Mapping[str, Value], results: Mapping[str, Result], labels: Sequence[str] = ()
    ) -> None:
        """`bindings` are the inputs. `labels` name the results in their order, and count before any other names."""
        self._session, self.bindings, self._results, variables = session, bindings, results, session.scope.names
        labelled = dict(zip(labels, results.values(), strict=False))
        self._named: dict[str, Value] = {**variables, **results, **labelled}
        self.assigned = {name for name, value in variables.items() if bindings.get(name) is not value}
        # A name that the program assigns means itself, also if it looks like a gradient's.
        taken = {*self.assigned, *labels}
        self.gradients = {f"grad_{name}": name for name in variables if f"grad_{name}" not in taken}
        # An input would always match itself, so a container's copy of it must not count as a result.
        self.inputs = variables.keys() - taken - results.keys() - self.gradients.keys()
        self.results = {*self._named, *self.gradients} - self.inputs

    @property
    def forward(self) -> list[Node]:
        """What the gradients are taken of."""
        return [result for result in self._results.values() if isinstance(result, Node)]

    def nodes(self, names: Sequence[str], upstream: Value | Mapping[str, Value] = None) -> list[Node]:
        """A mapping has the `upstream` gradient of each result that gradients are taken of."""
        named = self._named
        if wanted := list(dict.fromkeys(self.gradients[name] for name in names if name in self.gradients)):
            out: Value = self._results.get("out") or tuple(self._results.values())
            if isinstance(upstream, dict):
                out, upstream = tuple(self.nodes(list(upstream))), tuple(upstream.values())
                out, upstream = (out[0], upstream[0]) if len(out) == 1 else (out, upstream)
            named = named | self._session.gradients(out, wanted, upstream, self.bindings)
        for name in names:
            if name not in named:
                hint = (
                    "name each part of a tuple: out_0, out_1" if name == "out" else suggest(name, sorted(self.results))
                )
                raise TcalcError(f"there is no result, variable or gradient {name} to check", hint=hint)
        return [dense(as_result(named[name])) for name in names]
