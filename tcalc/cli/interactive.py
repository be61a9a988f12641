"""`tcalc` on a terminal, `tcalc -i`, and scripts that hold the REPL's commands."""

from __future__ import annotations

import gc
import importlib
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tcalc import __version__, signals
from tcalc.cli.evaluate import cluster_connection, open_session
from tcalc.cli.options import BATCH_OPTIONS, CHECK_OPTIONS, DIFF_OPTIONS, PLOT_OPTIONS, Arguments, bindings_of
from tcalc.cli.output import chosen_format, print_results
from tcalc.errors import Script, printable
from tcalc.job import STDIN
from tcalc.repl.interrupts import is_work_left_running
from tcalc.repl.state import Workspace
from tcalc.syntax import read_script

if TYPE_CHECKING:
    from tcalc.repl.loop import Repl
    from tcalc.repl.transaction import Data

_ONE_SHOT = (
    "--grad --upstream -o --store --keep --plot --shapes --assert --explain --why"
    f" {BATCH_OPTIONS} {PLOT_OPTIONS} {CHECK_OPTIONS} {DIFF_OPTIONS}"
)
_COMMAND_ALIASES = {"exit": ":quit", "quit": ":quit", "help": ":help", "?": ":help"}


def run(arguments: Arguments) -> int:
    arguments.refuse(_ONE_SHOT, "in the REPL")
    if any(path in STDIN for path in arguments.scripts):
        arguments.refuse("-f", "for stdin in the REPL")
    with cluster_connection(arguments):
        return _interact(_workspace(arguments, bindings_of(arguments.plain)), arguments)


def run_scripts(scripts: Sequence[Script], bindings: Mapping[str, str], arguments: Arguments) -> int:
    """Runs line by line and prints what the prompt would. The first error ends it."""
    arguments.refuse(_ONE_SHOT, "for a script with commands")
    try:
        with cluster_connection(arguments):
            _run_in_order(scripts, _workspace(arguments, bindings), arguments)
    except KeyboardInterrupt:
        return _leave(130)
    return 0


def _run_in_order(scripts: Sequence[Script], work: Workspace, arguments: Arguments) -> bool:
    """Whether one of them quit."""
    repl = _repl(work, arguments)
    for script in scripts:
        if not repl.has_quit:
            repl.run_script(script)
    return repl.has_quit


def _interact(work: Workspace, arguments: Arguments) -> int:
    if is_typed := sys.stdin.isatty():
        print(f"tcalc {__version__}  :help for a guide, Ctrl-D to leave", file=sys.stderr)
    if arguments.scripts and _run_in_order(list(map(read_script, arguments.scripts)), work, arguments):
        return 0
    if is_typed:
        _prompt(work, arguments)
    else:
        _repl(work, arguments).run_script(read_script("-"))
    return _leave(0)


def _prompt(work: Workspace, arguments: Arguments) -> None:
    signals.survive_interrupts()
    gc.disable()  # as at launch: imports make many objects and no garbage
    from tcalc.repl.editor.prompt import Editor

    colored = arguments.color == "always" or (arguments.color == "auto" and not os.environ.get("NO_COLOR"))
    editor = Editor(work, colored=colored)
    gc.freeze()
    gc.enable()
    # What prints results is loaded while the user types the first line.
    preload = threading.Timer(0.1, importlib.import_module, ["tcalc.repl.loop"])
    preload.start()
    repl = None
    while not (repl and repl.has_quit):
        try:
            text = editor.read()
            preload.join()
            repl = repl or _repl(work, arguments)
            _enter(repl, text)
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


def _enter(repl: Repl, text: str) -> None:
    word = text.strip().removesuffix("()")
    try:
        repl.enter(_COMMAND_ALIASES[word] if word in _COMMAND_ALIASES and word not in repl.work.names else text)
    except BrokenPipeError:
        raise
    except Exception as fault:
        # A bug of ours must not cost the user the session.
        print(f"error: a fault in tcalc stopped this line: {printable(repr(fault))}", file=sys.stderr)


def _workspace(arguments: Arguments, bindings: Mapping[str, str]) -> Workspace:
    session = open_session(arguments, {})
    session.stdin_taken |= arguments.interactive
    if arguments.engine != "numpy":
        from tcalc.engine.program import runner_class

        runner_class(session.settings)
    work = Workspace(session, arguments.precision)
    for name, text in bindings.items():
        work.bind(name, text)
    work.settle()
    return work


def _repl(work: Workspace, arguments: Arguments) -> Repl:
    from tcalc.display.console import make_console
    from tcalc.repl.loop import Repl

    def print_data(data: Data, precision: int | None) -> None:
        arguments.precision = precision
        print_results({data.name or "out": data.tensor}, arguments, named=bool(data.name))

    consoles = make_console(arguments.color), make_console(arguments.color, stderr=True)
    return Repl(
        work,
        *consoles,
        None if chosen_format(arguments) == "pretty" else print_data,
        quiet=arguments.quiet,
        prints_to_stdout=not arguments.prints_data,
    )


def _leave(status: int) -> int:
    if is_work_left_running():
        # A library's own threads would hold up the exit until its call has ended.
        sys.stdout.flush()
        os._exit(status)
    return status
