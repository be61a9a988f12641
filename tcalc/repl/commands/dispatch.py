"""Running a command, and the commands that change a setting."""

from __future__ import annotations

import importlib

from tcalc.engine.program import runner_class
from tcalc.errors import Span, TcalcError, shorten, suggest
from tcalc.repl.commands.registry import COMMANDS, Command
from tcalc.repl.transaction import Transaction

_MOST_DIGITS = 17


def find_command(name: str) -> Command:
    """Any start of a name that fits only one command will do."""
    name = {":exit": ":quit", ":v": ":vars"}.get(name, name)
    fitting = [known for known in COMMANDS if known.startswith(name)]
    if len(fitting) == 1:
        return COMMANDS[fitting[0]]
    hint = f"did you mean {' or '.join(fitting)}?" if len(fitting) == 2 else suggest(name, COMMANDS)
    raise TcalcError(f"there is no command {shorten(name)}", hint=hint or ":help lists the commands")


def run_command(transaction: Transaction, name: Span, argument: Span) -> None:
    try:
        command = find_command(name.text)
        if argument.text and not command.takes:
            raise TcalcError(f"{command.name} takes no argument")
        if not argument.text and command.takes and not command.takes.startswith("["):
            raise TcalcError(f"{command.name} needs an argument", hint=f"write {command.usage}")
    except TcalcError as error:
        error.locate(name)
        raise
    module, function = command.action.split(".")
    try:
        getattr(importlib.import_module(f"tcalc.repl.commands.{module}"), function)(transaction, argument)
    except TcalcError as error:
        error.locate(argument if argument.text else name)
        raise


def engine(transaction: Transaction, argument: Span) -> None:
    settings = transaction.session.settings
    if argument.text:
        settings = transaction.session.settings = settings._replace(engine=argument.text).checked()
        runner_class(settings)
    details = f", jit {settings.jit}, threads {settings.thread_count}" if settings.engine == "numpy" else ""
    transaction.remark(f"engine {settings.engine}{details}")


def precision(transaction: Transaction, argument: Span) -> None:
    choices = {"auto": None, **{str(digits): digits for digits in range(1, _MOST_DIGITS + 1)}}
    if not argument.text:
        transaction.remark(f"precision {transaction.work.precision or 'auto'}")
    elif argument.text in choices:
        transaction.work.precision = choices[argument.text]
    else:
        raise TcalcError(f"the precision is a whole number from 1 to {_MOST_DIGITS}, or auto")


def quit_(transaction: Transaction, argument: Span) -> None:
    transaction.quits = True
