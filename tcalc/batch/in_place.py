"""A batch that may replace what it reads. Its outputs wait for the last item, so every item reads the old files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from tcalc import signals
from tcalc.batch.item import BatchJob, ItemResult
from tcalc.batch.pairing import Item
from tcalc.errors import Notify, TcalcError
from tcalc.io.paths import format_of, split_output
from tcalc.io.registry import NPY
from tcalc.io.replacement import Replacement

Identity = tuple[int, int]

# Any use of `load` but a call on a plain string.
COMPUTED_LOAD = re.compile(r"""\bload\b(?!\s*\(\s*("[^"\n]*"|'[^'\n]*')\s*[,)])""")


def _identity(path: str) -> Identity | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _identities(paths: Iterable[str]) -> set[Identity]:
    return set(filter(None, map(_identity, set(paths))))


def mentions_load(job: BatchJob, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.search, [*(script.text for script in job.request.scripts), *job.inputs.values()]))


def _known_inputs(job: BatchJob, items: Sequence[Item]) -> set[Identity]:
    return _identities(path for path, _ in [*job.files.shared, *(at for item in items for at in item.sources.values())])


class InPlace:
    """A context for the run. If an output is an input too, all are written or none; else those that succeeded."""

    @staticmethod
    def may_apply(job: BatchJob, items: Sequence[Item]) -> bool:
        if not (paths := {path for item in items for path in item.files}):
            return False
        existing = _identities(paths)
        if mentions_load(job, re.compile(r"\bload\b") if existing else COMPUTED_LOAD):
            return bool(existing) or len(paths) > 1
        return bool(existing and existing & _known_inputs(job, items))

    def __init__(self, job: BatchJob, items: Sequence[Item], notify: Notify) -> None:
        self._notify = notify
        self._identity = cache(_identity)
        self._outputs = {self._identity(path) for item in items for path in item.files} - {None}
        self._read: set[Identity | None] = {*_known_inputs(job, items)}
        self._may_load_any = mentions_load(job, COMPUTED_LOAD)
        self._unread: list[tuple[str, Item]] = []
        """The files that an item replaces whole and has not read, so that nothing has checked what they lose."""
        self._has_finished = False
        self._replacement = Replacement(path for item in items for path in item.files)
        self.items = [item._replace(draft_folders=self._replacement.folders_for(item.files)) for item in items]

    def __enter__(self) -> InPlace:
        self._replacement.__enter__()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        replacement = self._replacement
        try:
            # What the later items would have loaded is not known.
            is_harmless = not self._replaces_inputs and not (self._may_load_any and self._outputs)
            if failure and is_harmless and not self._has_finished:
                replacement.commit()
            elif failure and not issubclass(failure, Exception):
                self._notify("every file was replaced" if replacement.is_committed else "no file was replaced")
        finally:
            replacement.__exit__()

    @property
    def _replaces_inputs(self) -> bool:
        return not self._outputs.isdisjoint(self._read)

    def add(self, item: Item, result: ItemResult) -> None:
        own = set(map(self._identity, [*result.loaded, *(path for path, _ in item.sources.values())]))
        self._read |= own
        for path, key in map(split_output, item.outputs):
            if key is None and format_of(path) is not NPY and self._identity(path) not in {*own, None}:
                self._unread.append((path, item))
        self.add_drafts(result.drafts)

    def add_drafts(self, drafts: Mapping[str, str]) -> None:
        for path, draft in drafts.items():
            self._replacement.add(path, draft)

    def finish(self, failure: type[TcalcError] | None) -> None:
        """`failure` is the kind of error to raise, if some item had one."""
        if failure and self._replaces_inputs:
            raise failure("no file was replaced, since a batch that replaces its inputs changes all of them or none")
        for path, item in self._unread:
            if self._identity(path) in self._read:
                message = f"{item.label} would replace {path}, which another item loads"
                raise TcalcError(message, hint="write to another folder")
        signals.raise_if_stopped()
        self._has_finished = True
        self._replacement.commit()
