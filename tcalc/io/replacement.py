"""Many files that are replaced together, or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable

from tcalc import signals
from tcalc.errors import FileError
from tcalc.io.destination import Destination, hidden_name, remove_orphans, writing
from tcalc.io.journal import HIDDEN, Journal, locked


class Replacement:
    """A context in which any process drafts the files at `paths`. None is seen before `commit`."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._destinations: dict[str, Destination] = {}
        for path in dict.fromkeys(paths):
            # Whoever writes a path that is refused here meets the same error.
            with contextlib.suppress(FileError, OSError):
                if not (destination := Destination(path)).is_stream:
                    self._destinations[path] = destination
        self._first_in = {os.path.dirname(each.target): each for each in self._destinations.values()}
        self._stages = Journal(hidden_name("batch"), list(self._first_in))
        self._ready: list[tuple[str, Destination]] = []
        self._is_unfinished = False
        self.is_committed = False

    def __enter__(self) -> Replacement:
        try:
            for folder, destination in self._first_in.items():
                with writing(destination.label):
                    remove_orphans(folder)
                    destination.make_folder()
                    os.mkdir(os.path.join(folder, self._stages.stage))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *failure: object) -> None:
        with signals.held():
            if not self._is_unfinished:
                self._stages.remove_stages()
            for destination in reversed(self._first_in.values()):
                destination.remove_folders()

    def folders_for(self, paths: Iterable[str]) -> dict[str, str]:
        """Where to draft each of these paths. A stream has none, and is written at once."""
        targets = {path: self._destinations[path].target for path in paths if path in self._destinations}
        return {path: os.path.join(os.path.dirname(target), self._stages.stage) for path, target in targets.items()}

    def add(self, path: str, draft: str) -> None:
        """Takes over a finished file."""
        destination = self._destinations[path]
        waiting = os.path.join(self.folders_for([path])[path], os.path.basename(destination.target))
        with writing(destination.label):
            shutil.move(draft, waiting)
            destination.pass_on_mode(waiting)
        self._ready.append((waiting, destination))

    def commit(self) -> None:
        folders = {os.path.dirname(destination.target) for _, destination in self._ready}
        journal = self._stages._replace(folders=sorted(folders))
        with signals.held(), locked(journal.folders[0]) if folders else contextlib.nullcontext():
            for _, destination in self._ready:
                destination.require_unchanged()
            try:
                with writing("the record of the batch"):
                    journal.write()
                self._rename_all()
            finally:
                if not self._is_unfinished:
                    journal.remove()
            self.is_committed = True

    def _rename_all(self) -> None:
        """If one fails, the earlier ones are taken back. If that fails too, the journal stays."""
        done: list[tuple[str, Destination, str]] = []
        self._is_unfinished = True
        try:
            for number, (waiting, destination) in enumerate(self._ready):
                old = os.path.join(os.path.dirname(waiting), f"{HIDDEN}{number}.old")
                with contextlib.suppress(OSError):  # A new file has no old one, and some file systems have no links.
                    os.link(destination.target, old)
                with writing(destination.label):
                    os.replace(waiting, destination.target)
                done.append((waiting, destination, old))
        except FileError as error:
            try:
                for waiting, destination, old in reversed(done):
                    _take_back(waiting, destination, old)
            except OSError:
                error.hint = f"only some files were replaced; go on with: tcalc --finish {next(iter(self._first_in))}"
            else:
                self._is_unfinished = False
            raise
        self._is_unfinished = False


def _take_back(waiting: str, destination: Destination, old: str) -> None:
    if destination.status:
        os.link(destination.target, waiting)
        os.replace(old, destination.target)
    else:
        os.replace(destination.target, waiting)
