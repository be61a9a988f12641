"""Naming the results of a program, and delivering each."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tcalc import io
from tcalc.dtypes import SPELLINGS, Array, numeric
from tcalc.engine import Program
from tcalc.engine.program import Computed
from tcalc.errors import DTypeError, Script, Span, TcalcError, suggest
from tcalc.float_formats import NARROW_FLOATS
from tcalc.graph.kinds import View
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter import Evaluated, Value
from tcalc.interpreter.values import Builtin, UserFunction, all_digits, describe, dtype_in
from tcalc.io.binary import is_stdout
from tcalc.job.results import entries_of
from tcalc.job.writing import Target, as_stored, deliver, note_unkept, place_of, takes_keys
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.logic import holds, isnan
from tcalc.ops.reduce.reductions import any_, sum_
from tcalc.ops.sparse.tensor import Sparse, elements_of
from tcalc.ops.variables import VARIABLE
from tcalc.session import Result, Session, as_result, named_values
from tcalc.storage import Declared, SparseArray, Store, Tensor
from tcalc.syntax import Syntax

Printed = Tensor | str


class Request(NamedTuple):
    scripts: Sequence[Script]
    grad: Sequence[str] = ()
    outputs: Sequence[tuple[str | None, str]] = ()
    """The name, if one was given, and the path of each -o."""
    asserts: bool = False
    prints_value: bool = True
    """False where a plot stands for the value. Its gradients are still printed."""
    stored_type: str = ""
    """What written results are cast to."""
    stores_only_floats: bool = False
    """A checkpoint also holds masks and counters, which a change of its dtype must leave alone."""
    kept: io.Container | None = None
    """What else goes into each container that is written."""
    prints_prose: bool = False
    """Whether a last `print` of words gives its line as the result, in place of its arguments."""
    prints_masks: bool = True
    """False where the verdict of `asserts` stands for a result of several elements."""
    outlines_container: bool = False
    """Whether the caller shows a container that is the result by its keys, so that its tensors are not needed."""
    watches_nan: bool = False
    """Whether to find out which written results hold a NaN."""


class Outcome(NamedTuple):
    printed: dict[str, Printed]
    """The results that have no file."""
    refuted: str = ""
    """How the assertion failed, if it did."""
    written_nan: Sequence[str] = ()
    """The names of the written results that hold a NaN."""


class Job:
    """A request interpreted on the names that `session` holds. Nothing is computed until it runs."""

    def __init__(self, session: Session, request: Request, upstream: Value = None) -> None:
        self.session = session
        self.bindings = dict(session.scope.names)
        self.statements = [statement for script in request.scripts for statement in session.run(script)]
        if session.assertions and (not self.statements or self.statements[-1].value is None):
            whole = Span(request.scripts[-1], 0, 0)
            self.statements.append(Evaluated(Syntax("tuple", None, (), 0, 0), whole, (), []))
        if not self.statements:
            raise TcalcError("the program is empty")
        self.last_statement = self.statements[-1]
        if request.prints_prose and (printout := session.printout) and printout.is_prose:
            *earlier, last = printout.text(session).removesuffix("\n").split("\n")
            session.printer.write("".join(f"{line}\n" for line in earlier))
            self.last_statement = self.last_statement._replace(value=last.expandtabs())
        value = self.last_statement.value
        self.container = value if isinstance(value, io.Container) and _passes_on_container(request) else None
        """A container that is the result. Only its changes are computed, and a file gets all else as a copy."""
        if self.container:
            note_unkept(session, self.container, [path for _, path in request.outputs])
        named = _named(self.last_statement._replace(value=dict(self.container.changes) if self.container else value))
        if isinstance(value, dict | io.Container) and not (named or self.container):
            raise TcalcError(f"the result is {describe(value)}, which holds no tensors", at=self.last_statement.span)
        self.texts = {name: value for name, value in named.items() if isinstance(value, str)}
        """The results that are dtypes or strings."""
        self.results: dict[str, Result] = {name: value for name, value in named.items() if not isinstance(value, str)}
        """`out` and its gradients, and the variables that are written."""
        if not (named or self.container) and any(name is None for name, _ in request.outputs):
            raise TcalcError("the program has no result to write")
        if request.asserts and (self.texts or not (named or session.assertions)):
            raise DTypeError("--assert needs a result that is a tensor", at=self.last_statement.span)
        self._asserted = dict(self.results) if request.asserts else {}
        if request.grad:
            if isinstance(value, dict | io.Container):
                hint = 'make the gradient an entry, as in {"loss": loss, "slope": grad(loss, x)}'
                raise DTypeError(f"gradients need one result, and the program gives {describe(value)}", hint=hint)
            self.results |= session.gradients(value, request.grad, upstream, self.bindings)
        self._own = list(named | self.results)
        self._written = [self._names_for(name, path) for name, path in request.outputs]
        written = {name for names in self._written for name in names}
        masks = [name for name, result in self._asserted.items() if math.prod(result.shape) > 1]
        unprinted = {*written, *(() if request.prints_value else named), *(() if request.prints_masks else masks)}
        self.printed = [name for name in self._own if name not in unprinted]
        """The names of the results that have no file."""
        self._deliveries: list[tuple[str, int | None]] = [
            *((name, number) for number, names in enumerate(self._written) for name in names),
            *((name, None) for name in self.printed if name in self.results),
        ]
        """Each result with the number of an -o that it goes to, or None."""
        self._request = request
        self._stored = {name: self._as_stored(self.results[name]) for name in self.results if name in written}
        """Each written result as it goes to its file, and the narrow float that it is stored as, if any."""
        self._watched = [name for name in self._stored if request.watches_nan and _may_make_nan(self.results[name])]
        self._paths = [path for _, path in request.outputs]
        if takes_stdout(self._paths) and self.printed:
            raise TcalcError(
                f"stdout is taken by -o -, so {self.printed[0]} has nowhere to go",
                hint=f"add -o {self.printed[0]}=FILE",
            )

    def _names_for(self, name: str | None, path: str) -> list[str]:
        if self.texts and name in (None, *self.texts):
            raise DTypeError("a dtype or a string can be printed, but not written", at=self.last_statement.span)
        place_of(path, "out")  # refuses a key in a format that has none
        if name is None:
            has_keys = isinstance(value := self.last_statement.value, dict | io.Container)
            if takes_keys(path) or (has_keys and (len(self._own) == 1 or io.is_table_path(path))):
                return list(self._own)
            if has_keys or "out" not in self.results:
                hint = f"write to a table, or an .npz without a key, or give each a file with -o {self._own[0]}=PATH"
                raise TcalcError(f"the program gives {describe(value)}, and {path} holds one tensor", hint=hint)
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

    def _as_stored(self, result: Result) -> tuple[Result, str]:
        if not (wanted := self._request.stored_type):
            return result, ""
        is_float = wanted not in SPELLINGS or SPELLINGS[wanted].is_inexact
        if is_float and self._request.stores_only_floats and not result.dtype.is_inexact:
            self.session.notify(f"--store {wanted} leaves the tensors of {result.dtype} as they are")
            return result, ""
        return as_stored(result, wanted), wanted if wanted in NARROW_FLOATS else ""

    def spec(self, number: int) -> io.Spec:
        """Of the one result that an -o with a key writes."""
        result, stored_as = self._stored[self._written[number][0]]
        if isinstance(result, Sparse):
            raise DTypeError("a sparse tensor needs a file of its own", hint="use dense(x)")
        return io.Spec(result.shape, result.dtype, stored_as)

    @cached_property
    def program(self) -> Program:
        return self.session.program(self._computed)

    @cached_property
    def _computed(self) -> list[Result]:
        """What is delivered, and then the tests for NaN and of each assertion, which so share its pass."""
        delivered = [self.results[name] if to is None else self._stored[name][0] for name, to in self._deliveries]
        tests = [any_(isnan(elements_of(self.results[name]))) for name in self._watched]
        return [*delivered, *tests, *map(_count_true, self._asserted.values())]

    @property
    def has_verdicts(self) -> bool:
        return bool(self._asserted)

    def with_values(self, values: Sequence[Array]) -> Job:
        """A copy that delivers these, which its program gave for inputs of other lengths."""
        job, pairs = copy.copy(self), zip(values, self._computed, strict=True)
        job._computed = [stored(Declared(value.shape, result.dtype.concrete)) for value, result in pairs]
        job.program = Computed(values)
        return job

    def run(
        self,
        feeds: Mapping[Store, Store] | None = None,
        paths: Sequence[str | Store] | None = None,
        inputs: Collection[io.Location] = (),
        on_nan: Callable[[Sequence[str]], None] | None = None,
    ) -> Outcome:
        """Writes the files, all or none. `on_nan` gets the outcome's `written_nan` before an input is replaced.

        For another item of a batch, `feeds` replaces input stores, `paths` replace those of the request, and `inputs`
        are the paths and keys behind the feeds.
        """
        paths = paths or self._paths
        targets = [None if number is None else self._target(paths[number], name) for name, number in self._deliveries]

        def with_nan(tensors: Sequence[Tensor | None]) -> list[str]:
            return [name for name, test in zip(self._watched, tensors[len(targets) :], strict=False) if test]

        tensors = deliver(
            self.session,
            self.program,
            self._computed,
            [*targets, *[None] * (len(self._computed) - len(targets))],
            feeds,
            inputs,
            kept=self.container or self._request.kept,
            copies=[path for path in paths if self.container and isinstance(path, str)],
            before_commit=on_nan and (lambda tensors: on_nan(with_nan(tensors))),
        )
        found: dict[str, Printed] = dict(self.texts)
        found |= {name: t for (name, _), t in zip(self._deliveries, tensors, strict=False) if t is not None}
        found |= {name: whole for name in self.printed if (whole := all_digits(self.results.get(name))) is not None}
        refutation = self._refutation(tensors[len(targets) + len(self._watched) :])
        return Outcome({name: found[name] for name in self.printed}, refutation, with_nan(tensors))

    def _target(self, output: str | Store, name: str) -> Target:
        return output if isinstance(output, Store) else place_of(output, name, self._stored[name][1])

    def _refutation(self, counts: Sequence[Tensor | None]) -> str:
        for (name, result), count in zip(self._asserted.items(), counts, strict=True):
            assert count is not None and not isinstance(count, SparseArray)
            size = math.prod(result.shape)
            if false := size - int(count):
                return f"{name} is false" + (f" at {false:,} of its {size:,} elements" if size > 1 else "")
        return ""


def _passes_on_container(request: Request) -> bool:
    if request.kept or request.stored_type or request.asserts or not request.outputs:
        return request.outlines_container
    return all(name is None and takes_keys(path) for name, path in request.outputs)


def _named(statement: Evaluated) -> dict[str, Result | str]:
    if not isinstance(statement.value, dict | io.Container):
        return named_values(statement, _printable)
    try:
        return {key: _printable(value) for key, value in entries_of(statement.value).items()}
    except TcalcError as error:
        error.locate(statement.span)
        raise


def _may_make_nan(result: Result) -> bool:
    """One that an input held is not traced, so a copy needs no test."""
    if not (result.dtype.is_inexact and (node := elements_of(result)).size):
        return False
    steps = ancestry([node], lambda step: step.op is VARIABLE or isinstance(step.op, View))
    return any(step.args and not (step.op is VARIABLE or isinstance(step.op, View)) for step in steps)


def holds_nan(result: Printed) -> bool:
    if isinstance(result, str) or (isinstance(result, np.ndarray) and result.dtype.hasobject):
        return False
    return bool(np.isnan(numeric(result.values if isinstance(result, SparseArray) else result)).any())


def takes_stdout(paths: Collection[str]) -> bool:
    return any(map(is_stdout, paths))


def _printable(value: Value) -> Result | str:
    if isinstance(value, str):
        return value
    if dtype := dtype_in(value):
        return str(dtype)
    if isinstance(value, Builtin | UserFunction):
        name = value.name if isinstance(value, UserFunction) else value.function.name
        raise DTypeError(f"the result is {describe(value)}, not a tensor", hint=f"end with a call: {name}(...)")
    return as_result(value)


def _count_true(result: Result) -> Node:
    return sum_(holds(elements_of(result)))
