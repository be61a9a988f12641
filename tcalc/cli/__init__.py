"""The `tcalc` command."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import sys


def launch() -> None:
    """The entry point. Start-up is most of a small run, so it does only what it must."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            # It was closed. Left so, its descriptor would go to the next file that is opened, an output perhaps.
            setattr(sys, name, open(os.devnull, "w" if number else "r"))  # noqa: SIM115
    status: list[int] = []
    atexit.register(_skip_teardown, status)  # the first to be registered runs last
    # Imports make many objects and no garbage.
    gc.disable()
    # Lark would import this large package wherever it is installed, for a lexer that we do not use.
    is_hidden = sys.modules.setdefault("regex", None) is None  # type: ignore[arg-type]
    try:
        from tcalc.cli.main import main
        from tcalc.signals import stop_on_signals
    except KeyboardInterrupt:
        sys.exit(130)
    if is_hidden:
        del sys.modules["regex"]
    gc.freeze()
    gc.enable()
    stop_on_signals()
    status.append(main(sys.argv[1:]))
    sys.exit(*status)


def _skip_teardown(status: list[int]) -> None:
    """Files are closed and threads have ended. What is left is to free each object, which the system does faster."""
    if status:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(*status)
