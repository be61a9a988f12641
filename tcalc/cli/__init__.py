"""The `tcalc` command."""

from __future__ import annotations

import gc
import sys


def launch() -> None:
    """The entry point. Start-up is most of a small run, so it does only what it must."""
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
