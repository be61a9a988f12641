"""Inputs without a name, which bind the program's one free name: the files after it, or else a pipe."""

from __future__ import annotations

import contextlib
import os
import re
import select
import stat
import sys
from collections.abc import Collection, Mapping, Sequence
from io import BufferedReader

from tcalc import io
from tcalc.cli.options import split_name
from tcalc.errors import Script, TcalcError
from tcalc.interpreter.library.modules import is_builtin
from tcalc.job import STDIN, UPSTREAM
from tcalc.job.free_names import free_names


def is_file_name(word: str) -> bool:
    """Of a word after the program. `lr=0.1/loss.npy` is one only if it exists, and could not be an input."""
    name, value = split_name(word)
    if name is None:
        from tcalc.io.patterns import is_pattern

        return io.is_path(word) or os.path.lexists(word) or is_pattern(word)
    return io.is_path(value) and os.path.lexists(word) and not os.path.lexists(io.split_key(value)[0])


def name_for_files(scripts: Sequence[Script], inputs: Mapping[str, str], first: str) -> str:
    names = _unbound(free_names(scripts), [first, *inputs.values()], inputs)
    if len(names) != 1:
        raise _no_one_name(names, "the files after it")
    return names[0]


def name_for_pipe(scripts: Sequence[Script], inputs: Mapping[str, str]) -> str | None:
    """None where stdin may be meant for someone else, as in a shell's `while read`: then it is not touched."""
    if any(io.split_key(text)[0] in STDIN for text in inputs.values()) or not _may_hold_data():
        return None
    if not (names := _unbound(free_names(scripts), inputs.values(), inputs)):
        return None
    # Beside an input that nothing reads, a free name is a typo.
    words = re.findall(r"\w+", " ".join([*(script.text for script in scripts), *inputs.values()]))
    if not {*words, UPSTREAM} >= inputs.keys():
        return None
    if not (isinstance(sys.stdin.buffer, BufferedReader) and sys.stdin.buffer.peek(1)):
        return None
    if len(names) > 1:
        raise _no_one_name(names, "the pipe")
    return names[0]


def _unbound(free: Sequence[str], texts: Collection[str], inputs: Collection[str]) -> list[str]:
    names = [name for name in free if name not in inputs and not is_builtin(name)]
    if not (names and any(character in text for text in texts for character in "{*?[")):
        return names
    from tcalc.io.patterns import Pattern, is_pattern

    given = {name for text in texts if is_pattern(text) for name in Pattern(text).names}
    return [name for name in names if name not in given]


def _no_one_name(names: Sequence[str], source: str) -> TcalcError:
    if not names:
        hint = "call them x, or any name that is no function and no other input, as in 'mean(x)'"
        return TcalcError(f"the program has no free name for {source}", hint=hint)
    message = f"the program has the free names {', '.join(names[:-1])} and {names[-1]}, and {source} can bind only one"
    return TcalcError(message, hint=f"give the others a value, as in {names[-1]}=FILE")


def _may_hold_data() -> bool:
    """It neither waits nor reads. It spares most runs a second parse of the program."""
    with contextlib.suppress(OSError, AttributeError):  # Windows has no poll.
        if stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode):
            return False
        (events := select.poll()).register(sys.stdin, select.POLLIN)
        return events.poll(0) != [(sys.stdin.fileno(), select.POLLHUP)]
    return True
