"""The record of a batch's last renames. One that outlives its process shows that only some files were replaced."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tcalc.errors import FileError, plural
from tcalc.io.container import listing

HIDDEN = ".tcalc-"
"""How the name of every file and folder of our own starts."""
_NAME = f"{HIDDEN}unfinished"


class Journal(NamedTuple):
    """In each of the `folders`, the new files wait under their own names in a hidden folder called `stage`."""

    stage: str
    folders: Sequence[str]

    def write(self) -> None:
        """The first folder lists them all, and the others point to the first."""
        import json

        for at, folder in enumerate(self.folders):
            listed = [os.path.relpath(other, folder) for other in (self.folders[:1] if at else self.folders)]
            with open(os.path.join(folder, _NAME), "x", encoding="ascii") as file:
                json.dump([self.stage, listed], file)

    def remove(self) -> None:
        for folder in reversed(self.folders):
            if (found := _entry(folder)) and found.stage in (self.stage, ""):
                os.unlink(os.path.join(folder, _NAME))

    def waiting(self) -> list[tuple[str, str]]:
        """Each new file that is not yet in place, and its target."""
        return [
            (os.path.join(folder, self.stage, name), os.path.join(folder, name))
            for folder in (self.folders if self.stage else ())
            for name in sorted(os.listdir(os.path.join(folder, self.stage)))
            if not name.startswith(HIDDEN)
        ]

    def remove_stages(self) -> None:
        import shutil

        for folder in self.folders if self.stage else ():
            shutil.rmtree(os.path.join(folder, self.stage), ignore_errors=True)


def _entry(folder: str) -> Journal | None:
    import json

    try:
        with open(os.path.join(folder, _NAME), encoding="ascii") as file:
            stage, listed = json.load(file)
        if stage.startswith(HIDDEN) and stage == os.path.basename(stage) and listed:
            return Journal(stage, [os.path.realpath(os.path.join(folder, other)) for other in listed])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError, AttributeError):
        pass
    return Journal("", [folder])  # It was never completed, so no rename had begun.


def _journal_in(folder: str) -> Journal | None:
    found = _entry(folder)
    first = found and _entry(found.folders[0])
    return first if found and first and first.stage == found.stage else found


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """Other runs wait before they rename here, where the system can lock a folder."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def require_finished(folder: str) -> None:
    """Refuses a folder whose files are partly old and partly new. It waits for a batch that is still renaming."""
    folder = folder or "."
    if not os.access(os.path.join(folder, _NAME), os.F_OK) or not (journal := _journal_in(folder)):
        return
    import shlex

    with locked(journal.folders[0]):
        if journal := _journal_in(folder):
            left = [os.path.relpath(target) for _, target in journal.waiting()]
            problem = f"a batch was killed while it replaced its files, with {len(left):,} left to go: {listing(left)}"
            hint = f"their new contents are complete; put them in place with: tcalc --finish {shlex.quote(folder)}"
            raise FileError(folder, problem, hint=hint)


def finish(folder: str) -> str:
    """Does the renames that are left, and says so."""
    if not (journal := _journal_in(folder)):
        raise FileError(folder, "no batch was left unfinished here")
    with locked(journal.folders[0]):
        for draft, target in (left := journal.waiting()):
            os.replace(draft, target)
        journal.remove()
    journal.remove_stages()
    return f"put the last {len(left):,} {plural('file', len(left))} in place; the batch is complete"
