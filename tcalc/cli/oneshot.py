"""`tcalc PROGRAM NAME=VALUE ...`"""

from __future__ import annotations

import re
import sys

from tcalc.cli.arguments import Arguments, bindings_of, split_name
from tcalc.cli.output import notifier, print_results, print_types
from tcalc.dtypes import SPELLINGS
from tcalc.errors import FileError, Script, TcalcError
from tcalc.interpreter import Value
from tcalc.job import Job, Request
from tcalc.ops.leaves import stored
from tcalc.session import Session
from tcalc.storage import Declared
from tcalc.syntax import MAX_LENGTH


def run(arguments: Arguments) -> int:
    arguments.refuse("--got --rtol --atol", "outside diff and check")
    if arguments.upstream and not arguments.grad:
        raise TcalcError("--upstream has no meaning without --grad")
    script, bindings = program_and_bindings(arguments)
    session = open_session(arguments, bindings)
    request = Request(script, arguments.grad, [split_name(word) for word in arguments.outputs])
    job = Job(session, request, arguments.upstream and read_value(session, arguments.upstream, arguments))
    if arguments.shapes:
        print_types(job.results, arguments)
        return 0
    print_results(job.run(), arguments, named=list(job.results) != ["out"])
    return 0


def program_and_bindings(arguments: Arguments) -> tuple[Script, dict[str, str]]:
    if arguments.script is None and arguments.plain:
        return Script(arguments.plain[0]), bindings_of(arguments.plain[1:])
    return read_script(arguments.script or "-"), bindings_of(arguments.plain)


def read_script(path: str) -> Script:
    import webencodings

    # UTF-16 takes two bytes for each character, and one more shows that the limit is passed.
    most = 4 * MAX_LENGTH + 4
    try:
        if path == "-":
            data = sys.stdin.buffer.read(most)
        else:
            with open(path, "rb") as file:
                data = file.read(most)
    except OSError as error:
        raise FileError.from_os(path, "read", error) from None
    return Script(webencodings.decode(data, "utf-8")[0], "" if path == "-" else path)


def open_session(arguments: Arguments, bindings: dict[str, str]) -> Session:
    session = Session(arguments.settings, notifier(arguments), arguments.seed)
    for name, text in bindings.items():
        session.bind(name, read_value(session, text, arguments))
    return session


def read_value(session: Session, text: str, arguments: Arguments) -> Value:
    declaration = re.fullmatch(r"\s*(\w+)\[([0-9,\s]{0,400})\]\s*", text)
    if not declaration or declaration[1] not in SPELLINGS:
        return session.read_value(text)
    if not arguments.shapes:
        raise TcalcError(f"{text} declares an input without data", hint="add --shapes, or give a file")
    return stored(Declared(tuple(map(int, re.findall("[0-9]+", declaration[2]))), SPELLINGS[declaration[1]]))
