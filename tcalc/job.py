"""One evaluation as the command line asks for it: inputs in, and each result to its file or back to the caller."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tcalc import io
from tcalc.engine import Program
from tcalc.errors import Script, TcalcError, suggest
from tcalc.interpreter import Value
from tcalc.ops.sparse import Sparse
from tcalc.session import Result, Session, as_result, named_results, run_program
from tcalc.storage import SparseArray, Store, Tensor


class Request(NamedTuple):
    script: Script
    grad: Sequence[str] = ()
    outputs: Sequence[tuple[str | None, str]] = ()
    """The name, if one was given, and the path of each -o."""


class Job:
    """A request interpreted on the names that `session` holds. Nothing is computed until it runs."""

    def __init__(self, session: Session, request: Request, upstream: Value = None) -> None:
        self.session = session
        self.bindings = dict(session.scope.names)
        self.step = session.last_step(request.script)
        self.results: dict[str, Result] = named_results(self.step)
        """`out` and its gradients, and the variables that are written."""
        if request.grad:
            self.results |= session.gradients(self.step.value, request.grad, upstream, self.bindings)
        self._own = list(self.results)
        self._written = [self._names_for(name, path) for name, path in request.outputs]
        written = {name for names in self._written for name in names}
        self.printed = [name for name in self._own if name not in written]
        """The results that have no file."""
        self._paths = [path for _, path in request.outputs]
        if "-" in self._paths and self.printed:
            raise TcalcError(
                f"stdout is taken by -o -, so {self.printed[0]} has nowhere to go",
                hint=f"add -o {self.printed[0]}=FILE",
            )

    def _names_for(self, name: str | None, path: str) -> list[str]:
        if name is None:
            if io.is_container_path(path):
                return self._own
            if "out" not in self.results:
                hint = "write to an .npz, or give each its own file with -o out_0=PATH"
                raise TcalcError(f"the program gives a tuple, and {path} holds one tensor", hint=hint)
            return ["out"]
        variables = self.session.scope.names
        if name not in self.results and name not in variables:
            hint = suggest(name, [*self.results, *variables]) or f"for a file of that name, write ./{name}={path}"
            if name.removeprefix("grad_") in variables:
                hint = f"add --grad {name.removeprefix('grad_')}"
            raise TcalcError(f"there is no result or variable {name} to write", hint=hint)
        if name not in self.results:
            self.results[name] = as_result(variables[name])
        return [name]

    @cached_property
    def _program(self) -> Program:
        return self.session.program([self.results[name] for name, _ in self._deliveries])

    @cached_property
    def _deliveries(self) -> list[tuple[str, int | None]]:
        """Each result with the number of an -o that it goes to, or None."""
        written = [(name, number) for number, names in enumerate(self._written) for name in names]
        return [*written, *((name, None) for name in self.printed)]

    def run(
        self,
        feeds: Mapping[Store, Store] | None = None,
        paths: Sequence[str] | None = None,
        inputs: Collection[tuple[str, str | None]] = (),
    ) -> dict[str, Tensor]:
        """Writes the files, all or none, and returns the `printed` results.

        For another item of a batch, `feeds` replaces input stores, `paths` replace those of the request, and `inputs`
        are the paths and keys behind the feeds.
        """
        paths = paths or self._paths
        results = [self.results[name] for name, _ in self._deliveries]
        by_path: dict[str, dict[str, Result]] = {}
        for (name, number), result in zip(self._deliveries, results, strict=True):
            if number is not None:
                by_path.setdefault(paths[number], {})[name] = result
        with io.Outputs([*self.session.opened, *inputs]) as outputs:
            stores = {path: _add(outputs, path, contents) for path, contents in by_path.items()}
            # A result that is named twice for one file is written once.
            sinks = [
                None if number is None else stores[paths[number]].pop(name, None) for name, number in self._deliveries
            ]
            printed = {}
            for (name, number), tensor in zip(
                self._deliveries, run_program(self._program, results, feeds, sinks), strict=True
            ):
                if number is None and tensor is not None:
                    printed[name] = tensor
                elif number is not None and isinstance(tensor, SparseArray):
                    outputs.add_sparse(paths[number], tensor)
        return printed


def _add(outputs: io.Outputs, path: str, contents: dict[str, Result]) -> dict[str, Store]:
    if not any(isinstance(result, Sparse) for result in contents.values()):
        return dict(outputs.add(path, {name: (result.shape, result.dtype) for name, result in contents.items()}))
    if len(contents) > 1:
        raise TcalcError(f"a sparse tensor needs a file of its own, and {path} would hold {', '.join(contents)}")
    return {}
