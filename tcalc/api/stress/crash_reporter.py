"""Word of the case that killed the process. Another process gives it, since no handler runs after SIGKILL."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator

_WITNESS = r"""
import sys
test, path = sys.stdin.buffer.read().decode().split("\0")[-1], sys.argv[1]
if test:
    print(f"tcalc: the process died in this case of stress:\n\n{test}", file=sys.stderr, flush=True)
    with open(path, "x", encoding="utf-8") as file:
        file.write(test)
    print(f"It is also in {path}", file=sys.stderr)
"""


@contextlib.contextmanager
def crash_reporter() -> Iterator[Callable[[str], None]]:
    """Gives a function to tell each case to. pytest swallows what is printed at a crash, so there is a file too."""
    command = [sys.executable, "-I", "-S", "-c", _WITNESS, f"tcalc-crash-{os.getpid()}.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as witness:

        def tell(test: str) -> None:
            assert witness.stdin
            with contextlib.suppress(OSError):
                witness.stdin.write(f"\0{test}".encode())

        try:
            yield tell
        finally:
            witness.kill()
