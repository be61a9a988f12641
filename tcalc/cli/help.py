"""`tcalc help [NAME]`, which is the REPL's `:help`, and for a command its `--help`."""

from __future__ import annotations

import sys

from tcalc.cli.interactive import run_scripts
from tcalc.cli.options import OPTIONS, SUBCOMMANDS, Arguments
from tcalc.cli.usage import option_rows, usage
from tcalc.errors import Script, TcalcError, printable
from tcalc.ops.registry import FUNCTIONS


def run(arguments: Arguments) -> int:
    if len(arguments.plain) > 1:
        raise TcalcError("help takes one name", hint="tcalc help softmax")
    name = "".join(arguments.plain)
    if options := [option for option in OPTIONS if name in option.flags.split()]:
        sys.stdout.write(option_rows(options))
        return 0
    if name in SUBCOMMANDS:
        sys.stdout.write(usage(name))
        if name not in FUNCTIONS:
            return 0
        print(f"\n{name} is also a function:")
    arguments.format = "pretty"
    try:
        return run_scripts([Script(f":help {printable(name)}")], {}, arguments)
    except TcalcError as error:
        raise TcalcError(error.message, hint=error.hint.replace(":help lists", "tcalc help lists")) from None
