"""Running one item. Items of the same shapes and dtypes share a template: a job planned and compiled once."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, cast

from tcalc import io
from tcalc.batch.inputs import NOTES, Opener, add_note, fresh_notes
from tcalc.batch.pairing import Item, spelled
from tcalc.batch.ragged import RaggedJob
from tcalc.batch.variables import value_of, vector_of
from tcalc.dtypes import DType, Shape
from tcalc.engine import Settings
from tcalc.engine.resizable import Resizable
from tcalc.errors import TcalcError
from tcalc.graph.node import ancestry
from tcalc.interpreter import Value
from tcalc.io.outputs import drafting
from tcalc.io.paths import format_of
from tcalc.job import CommandSession, Job, Printed, Request, with_stores
from tcalc.ops.sparse.tensor import elements_of
from tcalc.storage import Declared, SparseArray, Store

Slot = tuple[str, str | None]
"""The name of an input, and if that is a container, a key that the program takes from it."""

_MOST_TEMPLATES, _MOST_RAGGED = 512, 4
_PASSES_IN_A_TRACE = 16
"""Unrolling this many passes of a loop takes as long as tracing it."""
_LOADED: ContextVar[list[str]] = ContextVar("loaded")
"""What this thread's item has opened so far, should it fail before it has a job."""


class ItemResult(NamedTuple):
    """What became of an item. With --shapes, its results are only declared."""

    printed: Mapping[str, Printed | Declared]
    notes: list[str]
    refuted: str = ""
    problem: TcalcError | None = None
    prints: Sequence[str] = ()
    """The text of the program's own calls of `print`."""
    drafts: Mapping[str, str] = {}
    """By the path of its output, each finished file that is not yet in place."""
    loaded: Sequence[str] = ()
    """The paths that its program opened."""
    written_nan: Sequence[str] = ()


class Size(NamedTuple):
    """In elements."""

    largest: int
    printed: int


Allot = Callable[[Size], Settings]
"""Chooses the threads and the memory for a job."""


class Reading(NamedTuple):
    """How the matches of the patterns reach the program."""

    variables: Sequence[str] = ()
    """The patterns' names that it reads."""
    concatenates: bool = False
    unstacked: Collection[str] = ()
    """The inputs that are one file throughout a group."""


class Given(NamedTuple):
    """What one item gives the program."""

    tensors: Mapping[str, io.Opened]
    variables: dict[str, Value]

    def bind(self, session: CommandSession, inputs: Mapping[str, str]) -> Value:
        """Gives the upstream gradient."""
        for name, value in self.variables.items():
            session.bind(name, value)
        return session.bind_all(inputs, self.tensors)


class _Template(NamedTuple):
    job: Job
    size: Size
    declared: Mapping[Slot, Store]


class _Ragged(NamedTuple):
    job: RaggedJob
    size: Size
    slots: Sequence[Slot]


class Ready(NamedTuple):
    """An item whose inputs are open. Any thread may `run` it."""

    size: Size
    run: Callable[[], ItemResult]


class _ItemSession(CommandSession):
    files: Opener
    is_template = False

    def expect_passes(self, count: int) -> None:
        if self.is_template and count > _PASSES_IN_A_TRACE * self.settings.runs:
            raise TcalcError("replaying this loop for each item costs less than unrolling it for all")

    def open(self, path: str, key: str | None) -> io.Opened:
        self.opened.append((self.files.located(path), key))
        _LOADED.get([]).append(self.files.located(path))
        return self.files.open_shared(path, key)


class BatchJob:
    """`session` gives the settings and the seed. `inputs` has the patterns too, since the order of bindings counts."""

    def __init__(
        self, session: CommandSession, request: Request, inputs: Mapping[str, str], files: Opener, reading: Reading
    ) -> None:
        self._reading = reading
        self.settings = session.settings
        self.files = files
        self._seed, self._shapes_only = session.seed, session.shapes_only
        self._text_of = session.printer.text_of
        self.request = request
        self.inputs = inputs
        self._unsuffixed = [
            at for at, (_, path) in enumerate(request.outputs) if path.endswith("}") and not io.split_output(path)[1]
        ]
        """The numbers of the outputs, such as `{file}`, whose format only an item's own path tells."""
        self._keys: dict[str, dict[str, None]] = {}
        self._templates: dict[Any, _Template | None] = {}
        self._ragged: dict[Any, list[_Ragged | None]] = {}
        """By ranks and dtypes, the tries at a template for any lengths. The first item makes none."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_templates": {}, "_ragged": {}}

    def prepare(self, item: Item, allot: Allot) -> Ready:
        notes = fresh_notes()
        prints: list[str] = []
        loaded: list[str] = []
        _LOADED.set(loaded)
        try:
            job, size, feeds = self._job_for(item, self.open(item), allot, prints, may_compute=not self._shapes_only)
        except TcalcError as problem:
            failed = ItemResult({}, notes, problem=problem.with_traceback(None), prints=prints, loaded=loaded)
            return Ready(Size(0, 0), lambda: failed)
        loaded = [path for path, _ in job.session.opened]
        return Ready(size, lambda: self._run(item, job, feeds, notes)._replace(prints=prints, loaded=loaded))

    def specs(self, item: Item, numbers: Sequence[int]) -> list[io.Spec]:
        """What the item would write to those outputs. Only what decides a shape is computed."""
        fresh_notes()  # Running the item will give them again.
        job = self._job_for(item, self.open(item), self._allot_all, [])[0]
        return [job.spec(number) for number in numbers]

    def _allot_all(self, size: Size) -> Settings:
        return self.settings

    def own_job(self, item: Item) -> Job:
        """A job on the item's very files."""
        return self._interpret(item, self.open(item), [])[0]

    def open(self, item: Item) -> Given:
        if item.problem:
            raise item.problem
        if item.members:
            return self.stacked(item, ((member, self.open(member)) for member in item.members))
        tensors = {name: self.files.open(*source) for name, source in item.sources.items()}
        return Given(tensors, {name: value_of(item.values[name]) for name in self._reading.variables})

    def stacked(self, group: Item, members: Iterable[tuple[Item, Given]]) -> Given:
        """The members are taken one by one, since there may be very many."""
        from tcalc.batch.stack import stacked

        names, concatenates, unstacked = self._reading
        parts: dict[str, list[tuple[str, io.Opened]]] = {}
        for item, member in members:
            for name, tensor in member.tensors.items():
                parts.setdefault(name, []).append((spelled(*item.sources[name]), tensor))
        join = partial(stacked, settings=self.settings, concatenates=concatenates, shapes_only=self._shapes_only)
        tensors = {name: parts[name][0][1] if name in unstacked else join(parts[name]) for name in parts}
        first = next(parts[name] for name in parts if name not in unstacked)
        lengths = [part.shape[0] for _, part in first if isinstance(part, Store)] if concatenates else None
        variables = {name: value_of(group.values[name]) for name in names if name in group.values}
        for name in set(names) - set(variables):
            variables[name] = vector_of(name, [item.values[name] for item in group.members], lengths)
        return Given(tensors, variables)

    def _job_for(
        self, item: Item, given: Given, allot: Allot, prints: list[str], *, may_compute: bool = False
    ) -> tuple[Job, Size, dict[Store, Store] | None]:
        tensors = self._tensors(given.tensors)
        # The variables are constants in the graph.
        values = tuple(item.values[name] for name in given.variables if not item.members)
        kind = allot, values, tuple(format_of(item.outputs[number]) for number in self._unsuffixed)
        try:
            template = None if item.members and given.variables else self._templates[kind, _signature(tensors)]
        except KeyError:
            tries = self._ragged.setdefault((kind, _signature(tensors, len)), []) if may_compute else []
            for ragged in filter(None, tries):
                if job := ragged.job.computed([cast(Store, tensors[slot]) for slot in ragged.slots]):
                    return job, ragged.size, None
            template = self._make_template(item, given, allot)
            if template and len(tries) <= _MOST_RAGGED:
                tries.append(self._make_ragged(item, given, template) if tries else None)
            tensors = self._tensors(given.tensors)  # now with the keys that the program has asked for
            if len(self._templates) >= _MOST_TEMPLATES:
                self._templates, self._ragged = {}, {}
            self._templates[kind, _signature(tensors)] = template
        if template is None:
            job = self._interpret(item, given, prints)[0]
            return job, _allotted(job, allot), None
        dense = {slot: tensor for slot, tensor in tensors.items() if isinstance(tensor, Store)}
        return template.job, template.size, {declared: dense[slot] for slot, declared in template.declared.items()}

    def _tensors(self, opened: Mapping[str, io.Opened]) -> dict[Slot, io.Opened]:
        tensors: dict[Slot, io.Opened] = {}
        for name, found in opened.items():
            tensors[name, None] = found
            if isinstance(found, io.Container):
                tensors |= {(name, key): found.get(key) for key in tuple(self._keys.get(name, ())) if key in found}
        return tensors

    def _make_ragged(self, item: Item, given: Given, like: _Template) -> _Ragged | None:
        steps = Resizable(inputs_vary=True)
        with contextlib.suppress(TcalcError), steps.preparing():
            if like.job.program.is_eager and (found := self._declared_job(item, given, steps.input)):
                found[0].session.settings = like.job.session.settings
                return _Ragged(RaggedJob(found[0], steps), like.size, list(found[1]))
        return None

    def _make_template(self, item: Item, given: Given, allot: Allot) -> _Template | None:
        found = self._declared_job(item, given, Declared)
        return found and _Template(found[0], _allotted(found[0], allot), found[1])

    def _declared_job(
        self, item: Item, given: Given, new_input: Callable[[Shape, DType], Store]
    ) -> tuple[Job, dict[Slot, Store]] | None:
        """None where the graph depends on more than the signature: on data, sparse indices or random numbers.

        Also where the program prints, which it must do for each item, or copies a container.
        """
        opened = given.tensors
        if any(isinstance(found, SparseArray) for found in opened.values()):
            return None
        declared: dict[Slot, Store] = {}
        prints: list[str] = []

        def declare(name: str, key: str | None, store: Store) -> Store:
            if (name, key) not in declared:
                declared[name, key] = new_input(store.shape, store.dtype)
                declared[name, key].is_from_file = True
            return declared[name, key]

        try:
            placeholders = {name: with_stores(opened[name], partial(declare, name)) for name in opened}
            job, draws = self._interpret(item, given._replace(tensors=placeholders), prints, is_template=True)
        except TcalcError:
            return None  # If it is more than the lack of data, the item's own job will raise it again.
        if draws or prints or job.container:
            return None
        for name, key in declared:
            if key is not None:
                self._keys.setdefault(name, {})[key] = None
        return job, declared

    def _interpret(self, item: Item, given: Given, prints: list[str], *, is_template: bool = False) -> tuple[Job, bool]:
        """The job, and whether its program draws random numbers."""
        session = _ItemSession(self.settings, add_note, self._seed)
        session.files, session.shapes_only, session.is_template = self.files, self._shapes_only, is_template
        session.printer = session.printer._replace(text_of=self._text_of, write=prints.append)
        upstream = given.bind(session, self.inputs)
        # Inputs are shared, random ones too. The program's own draws differ by item, whichever others are run.
        shared_draws = session.draws
        session.seed = seed = int.from_bytes(ascii([self._seed, *item.values.values()]).encode())
        outputs = list(self.request.outputs)
        for number in self._unsuffixed:
            outputs[number] = outputs[number][0], item.outputs[number]
        job = Job(session, self.request._replace(outputs=outputs), upstream)
        return job, session.draws > shared_draws or session.seed != seed  # A new seed resets the count.

    def _run(self, item: Item, job: Job, feeds: dict[Store, Store] | None, notes: list[str]) -> ItemResult:
        if self._shapes_only:
            return ItemResult({**{n: Declared(r.shape, r.dtype) for n, r in job.results.items()}, **job.texts}, notes)
        NOTES.set(notes)
        located = self.files.located
        inputs = [(located(path), key) for path, key in item.sources.values()]
        outputs = [item.sinks.get(number) or located(path) for number, path in enumerate(item.outputs)]
        try:
            with drafting({located(path): folder for path, folder in item.draft_folders.items()}) as drafts:
                printed, refuted, written_nan = job.run(feeds, outputs, inputs)
        except TcalcError as problem:
            return ItemResult({}, notes, problem=problem.with_traceback(None))
        left = {path: drafts[located(path)] for path in item.draft_folders if located(path) in drafts}
        return ItemResult(printed, notes, refuted, drafts=left, written_nan=written_nan)


def _signature(tensors: Mapping[Slot, io.Opened], of_shape: Callable[[Shape], Hashable] = tuple) -> tuple[Any, ...]:
    return tuple([(slot, _type_of(tensor, of_shape)) for slot, tensor in tensors.items()])


def _type_of(opened: io.Opened, of_shape: Callable[[Shape], Hashable]) -> Hashable:
    """A container's keys are part of its type, since a program can count them, test them and loop over them."""
    if isinstance(opened, io.Container):
        return tuple(opened.keys())
    return (of_shape(opened.shape), opened.dtype) if isinstance(opened, Store) else None


def _allotted(job: Job, allot: Allot) -> Size:
    nodes = {name: elements_of(result) for name, result in job.results.items()}
    largest = max((node.size for node in ancestry(nodes.values())), default=0)
    size = Size(largest, sum(node.size for name, node in nodes.items() if name in job.printed))
    job.session.settings = allot(size)
    return size
