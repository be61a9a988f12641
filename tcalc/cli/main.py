"""Choosing what to do, and turning every outcome into an exit status."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
from collections.abc import Sequence
from functools import partial
from io import TextIOWrapper

from tcalc import __version__, io, signals
from tcalc.cli.options import Arguments, split_name
from tcalc.cli.output import notifier, print_error
from tcalc.errors import FileError, LimitError, Refuted, TcalcError
from tcalc.io import journal


def main(words: Sequence[str]) -> int:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the encoding lacks must not cost the numbers
    arguments = Arguments([])
    try:
        try:
            arguments = Arguments(words)
            return _dispatch(arguments)
        finally:
            signals.raise_if_stopped()
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        _abandon_stdout()
        return 141
    except OSError as error:
        _abandon_stdout()
        failure: TcalcError = FileError.from_os(error.filename or "stdout", "use" if error.filename else "write", error)
    except MemoryError:
        failure = LimitError("the machine ran out of memory")
    except TcalcError as error:
        failure = error
    except Exception as fault:
        # Python's own status, 1, would read as a difference.
        failure = TcalcError(f"a fault in tcalc stopped this run: {fault!r}")
    with contextlib.suppress(OSError):
        print_error(failure, arguments)
    return 1 if isinstance(failure, Refuted) else 2


def _abandon_stdout() -> None:
    """Python would otherwise try the rest of its buffer again at exit, and complain."""
    with contextlib.suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(arguments: Arguments) -> int:
    if arguments.help:
        from tcalc.cli.usage import usage

        sys.stdout.write(usage(arguments.subcommand))
        return 0
    if arguments.completion:
        from tcalc.cli.completion import completion_script

        sys.stdout.write(completion_script(arguments.completion))
        return 0
    if arguments.version:
        print(f"tcalc {__version__}")
        return 0
    if arguments.finish is not None:
        if arguments.plain or arguments.subcommand or arguments.given - {"--finish", "--quiet"}:
            raise TcalcError("--finish takes a folder, and nothing else")
        notifier(arguments)(journal.finish(arguments.finish))
        return 0
    if not arguments.subcommand and arguments.plain and not arguments.scripts:
        if _is_script(first := arguments.plain[0]):
            raise FileError(first, "this is a script, and not a program or a tensor", hint=f"run it with -f {first}")
        if all(map(_is_file, arguments.plain)):
            arguments.subcommand = "show"
    wants_prompt = not arguments.plain and not arguments.scripts and sys.stdin.isatty()
    command = arguments.subcommand or ("interactive" if arguments.interactive or wants_prompt else "oneshot")
    _note_unused(arguments)
    return importlib.import_module(f"tcalc.cli.{command}").run(arguments)


def _note_unused(arguments: Arguments) -> None:
    unused = partial(arguments.note_unused, notify=notifier(arguments))
    for flag in arguments.given & {"--shapes", "--dry-run"}:
        unused("--precision --jit --threads --memory --cluster", f"with {flag}, which computes nothing")
    if arguments.format == "json" and not (arguments.explain or arguments.shapes or arguments.dry_run):
        unused("--precision", "on JSON, which keeps every digit")
    if arguments.format == "csv" and arguments.subcommand:
        unused("--precision", "on a report in CSV, which keeps every digit")
    if arguments.engine == "cupy":
        unused("--jit", "with --engine cupy: it is about CPU kernels")


def _is_file(word: str) -> bool:
    """`tcalc FILE` shows it, but `load("x.npy")` and `x=x.npy` are not files."""
    return io.is_path(word) and split_name(word)[0] is None


def _is_script(word: str) -> bool:
    return word.lower().endswith((".tc", ".py")) and (os.path.isfile(word) or bool(re.fullmatch(r"[\w./-]+", word)))
