"""The workspace: the variables and settings that the REPL keeps from one line to the next."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import MutableMapping
from typing import TYPE_CHECKING

from tcalc import io
from tcalc.engine.residence import fit_on_device
from tcalc.errors import printable
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter import Evaluated, Value
from tcalc.interpreter.values import nodes_in
from tcalc.ops import history
from tcalc.ops.leaves import CONSTANT, STORED
from tcalc.repl.materialize import existing_store
from tcalc.session import Session

if TYPE_CHECKING:
    from tcalc.display.plots.figure import Figure

# A checkpoint is many small tensors, and is not to be read just because it was named.
_COPIED_PER_LINE = 1 << 28


class Workspace:
    """A line runs in a `draft`, which is adopted only if it succeeds: so a line that fails changes nothing."""

    def __init__(self, session: Session, precision: int | None = None) -> None:
        self.session = session
        self.precision = precision
        self.script: tuple[str, ...] = ()
        """Source that makes the variables again."""
        self.figure: Figure | None = None
        """The last plot."""
        self.definitions: dict[str, Evaluated] = {}
        """The assignment that gave each name its present value, for :explain."""
        self._settled: set[Node] = set()
        self._newest: float = -1
        """The serial of the youngest node that was settled."""
        self._rebindings: Counter[str] = Counter()

    @property
    def names(self) -> MutableMapping[str, Value]:
        return self.session.scope.names

    def draft(self) -> Workspace:
        draft = copy.copy(self)
        draft.session = self.session.fork()
        return draft

    def adopt(self, draft: Workspace) -> None:
        """Takes over a settled draft, less the values and the history that no name needs any more."""
        bound, known = draft._settled, draft.session.known
        history.release(self._settled - bound, known, bound, self._rebindings)
        draft.session.known = {node: known[node] for node in bound if node in known}
        self.__dict__ = draft.__dict__

    def settle(self) -> None:
        """Computes the new variables, so that their errors belong to this line and later lines start from values."""
        session = self.session
        bound = nodes_in([*self.names.values(), session.scope.answer()])
        new = sorted(set(bound) - self._settled, key=lambda node: node.serial)
        self._copy_small_files(new)
        wanted = []
        for node in new:
            store = existing_store(session, node)
            if not store or (store.device is None and not store.labels and fit_on_device([node], session.settings)):
                wanted.append(node)
            elif node.args and node.args[0].op is not CONSTANT:
                # A second name for a value must outlive the first.
                session.known[node] = store
        session.keep(wanted, whole=set(filter(history.is_step, wanted)))
        self._settled = set(bound)
        self.definitions = {name: made for name, made in self.definitions.items() if self.names.get(name) is made.value}
        self._newest = max([self._newest, *(node.serial for node in new)])

    def _copy_small_files(self, new: list[Node]) -> None:
        """A variable then keeps its value when its file changes."""
        room = _COPIED_PER_LINE
        for node in ancestry(new, lambda node: node.serial > self._newest):
            if node.op is not STORED or node.serial <= self._newest:
                continue
            store = node.params["store"]
            is_file = not (store.in_memory or store.device is not None or store.is_generated)
            if is_file and self.session.is_small(node.nbytes) and node.nbytes <= room:
                history.copy_into_memory(node)
                room -= node.nbytes

    def record(self, source: str) -> None:
        self.script += (source,)

    def bind(self, name: str, text: str) -> None:
        """As `NAME=VALUE` does on the command line."""
        value = self.session.read_value(text)
        if io.is_path(text):
            self.bind_stored(name, value, *io.split_key(text))
        else:
            self.session.scope.last_result = self.session.bind(name, value)
            self.record(f"{name} = {text}")

    def bind_stored(self, name: str, value: Value, path: str, key: str | None) -> None:
        self.session.scope.last_result = self.session.bind(name, value)
        words = [path] if key is None else [path, key]
        source = f"{name} = load({', '.join(map(_quoted, words))})"
        can_be_written = all("\n" not in word and not {'"', "'"} <= set(word) for word in words)
        self.record(
            source if can_be_written and (os.path.isfile(path) or os.path.isdir(path)) else f"# {printable(source)}"
        )


def _quoted(word: str) -> str:
    return f"'{word}'" if '"' in word else f'"{word}"'
