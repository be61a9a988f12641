"""The `tcalc` command."""

from __future__ import annotations

import gc
import os
import sys


def launch() -> None:
    """The entry point. Start-up is most of a small run, so it does only what it must."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            # It was closed. Left so, its descriptor would go to the next file that is opened, an output perhaps.
            setattr(sys, name, open(os.devnull, "w" if number else "r"))  # noqa: SIM115
    # Imports make many objects and no garbage.
    gc.disable()
    try:
        from tcalc.cli.main import main, stop_on_signals
    except KeyboardInterrupt:
        sys.exit(130)
    gc.freeze()
    gc.enable()
    stop_on_signals()
    sys.exit(main(sys.argv[1:]))
