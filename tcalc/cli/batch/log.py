"""What a batch says on stderr, and its exit status."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from tcalc import io
from tcalc.batch.pairing import Item, Unpaired, spelled
from tcalc.cli.options import Arguments
from tcalc.cli.output import notifier, print_error, printer
from tcalc.errors import Refuted, TcalcError, printable
from tcalc.io.container import listing

_MOST_ALIKE_NOTES, _MOST_NAMED = 3, 10
_NUMBER = re.compile(r"\b[0-9][0-9,]*\b")


class BatchLog:
    """Notes and errors as they come, except that repeats are summed up at the end."""

    def __init__(self, arguments: Arguments) -> None:
        self.notify = notifier(arguments)
        self.print = printer(arguments, to_stdout=False).write
        self.refuted = self.has_unpaired = False
        self._refutations = 0
        self._arguments = arguments
        self._noted: set[str] = set()
        self._notes: Counter[str] = Counter()
        self._errors: dict[Hashable, list[Item]] = {}
        """The items that failed, by the kind of their error."""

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
                self._notes[kind := _NUMBER.sub("N", kind.partition("\n")[0])] += 1
                if self._notes[kind] <= _MOST_ALIKE_NOTES:
                    self.notify(text)

    def add_problem(self, item: Item, problem: TcalcError) -> None:
        self._refutations += isinstance(problem, Refuted)
        self.has_unpaired |= isinstance(problem, Unpaired)
        # An error in the program is the same whatever the shapes that it names.
        kind = (*problem.spans, _NUMBER.sub("N", problem.message)) if problem.spans else problem.message
        self._errors.setdefault(kind, []).append(item)
        if len(self._errors[kind]) == 1:
            labelled = TcalcError(f"{item.label}: {problem.message}", hint=problem.hint)
            labelled.spans = problem.spans
            print_error(labelled, self._arguments)

    def finish(self, total: int) -> int:
        """The exit status."""
        for kind, count in self._notes.items():
            if count > _MOST_ALIKE_NOTES:
                self.notify(f"and {count - _MOST_ALIKE_NOTES:,} more like this: {kind}")
        for first, *others in self._errors.values():
            if others:
                named = listing([item.label for item in others], _MOST_NAMED, width=1000)
                print_error(TcalcError(f"{named}: failed as {first.label} did"), self._arguments)
        if (failed := sum(map(len, self._errors.values()))) and total > 1:
            print_error(TcalcError(f"{failed:,} of {total:,} items failed"), self._arguments)
        return 2 if failed > self._refutations else int(self.refuted or self.has_errors)
