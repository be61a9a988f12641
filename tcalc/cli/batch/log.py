"""What a batch says on stderr, and its exit status."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tcalc import io
from tcalc.batch.pairing import Item, Unpaired, spelled
from tcalc.cli.options import Arguments
from tcalc.cli.output import notifier, print_error, printer
from tcalc.errors import Refuted, TcalcError, printable

_MOST_ALIKE_NOTES, _MOST_ALIKE_ERRORS = 3, 10


class BatchLog:
    """Notes and errors as they come, except that thousands of the same are summed up at the end."""

    def __init__(self, arguments: Arguments) -> None:
        self.notify = notifier(arguments)
        self.print = printer(arguments, to_stdout=False).write
        self.refuted = self.has_unpaired = False
        self._refutations = 0
        self._arguments = arguments
        self._noted: set[str] = set()
        self._notes: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()

    @property
    def has_errors(self) -> bool:
        return bool(self._errors)

    def add_notes(self, notes: Sequence[str], sources: Iterable[io.Location]) -> None:
        for text in notes:
            if text not in self._noted:
                self._noted.add(text)
                kind = text
                for source in sources:
                    for label in (spelled(*source), source[0]):
                        kind = kind.removeprefix(f"{printable(label)}: ")
                self._notes[kind := re.sub(r"\b[0-9][0-9,]*\b", "N", kind.partition("\n")[0])] += 1
                if self._notes[kind] <= _MOST_ALIKE_NOTES:
                    self.notify(text)

    def add_problem(self, item: Item, problem: TcalcError) -> None:
        self._refutations += isinstance(problem, Refuted)
        self.has_unpaired |= isinstance(problem, Unpaired)
        self._errors[problem.message] += 1
        if (count := self._errors[problem.message]) <= _MOST_ALIKE_ERRORS:
            labelled = TcalcError(f"{item.label}: {problem.message}")
            if count == 1:
                labelled.spans, labelled.hint = problem.spans, problem.hint
            print_error(labelled, self._arguments)

    def finish(self, total: int) -> int:
        """The exit status."""
        for kind, count in self._notes.items():
            if count > _MOST_ALIKE_NOTES:
                self.notify(f"and {count - _MOST_ALIKE_NOTES:,} more like this: {kind}")
        for message, count in self._errors.items():
            if count > _MOST_ALIKE_ERRORS:
                print_error(TcalcError(f"and {count - _MOST_ALIKE_ERRORS:,} more items: {message}"), self._arguments)
        if self._errors and total > 1:
            print_error(TcalcError(f"{self._errors.total():,} of {total:,} items failed"), self._arguments)
        return 2 if self._errors.total() > self._refutations else int(self.refuted or self.has_errors)
