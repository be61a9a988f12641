"""The table of commands. Running, help and completion all read it."""

from __future__ import annotations

from typing import NamedTuple


class Command(NamedTuple):
    name: str
    takes: str
    """Its arguments, as the help shows them. Those in brackets may be left out."""
    summary: str
    action: str
    """The module and the function that run it, imported on use: the prompt appears before rich is loaded."""

    @property
    def usage(self) -> str:
        return f"{self.name} {self.takes}".strip()


COMMANDS = {
    command.name: command
    for command in (
        Command(":help", "[NAME]", "this guide; or a function's signature, example and derivative", "help.help_"),
        Command(":vars", "", "every variable: dtype, shape, range, memory", "variables.vars_"),
        Command(":view", "[EXPR]", "a grid to scroll through; also of a file", "inspection.view"),
        Command(":grad", "[EXPR]", "the value, and its gradient for each variable it depends on", "gradients.grad"),
        Command(":formula", "[EXPR]", "the expression as source, with gradients worked out", "inspection.formula"),
        Command(":explain", "EXPR", "a tree of values, gradients and digits lost", "inspection.explain"),
        Command(":why", "[EXPR]", "the operation that first made a NaN or inf", "inspection.why"),
        Command(":plot", "[EXPR]", "lines of a vector or of (t, y, ...); a heat map; an image", "plots.plot"),
        Command(":hist", "[EXPR]", "a histogram", "plots.hist"),
        Command(":time", "EXPR", "run a line, and tell how long computing it takes", "inspection.time_"),
        Command(":load", "FILE", "a variable for each tensor in a file; or run a .tc script", "files.load"),
        Command(":save", "FILE [NAME ...]", "variables; the lines so far (.tc); the last plot (.png)", "files.save"),
        Command(":del", "NAME ...", "forget variables", "variables.delete"),
        Command(":reset", "", "forget all of them", "variables.reset"),
        Command(":engine", "[NAME]", "show the engine, or choose numpy or cupy", "dispatch.engine"),
        Command(
            ":precision", "[N]", "show the significant digits, or set them: 1 to 17, or auto", "dispatch.precision"
        ),
        Command(":quit", "", "leave, as Ctrl-D does", "dispatch.quit_"),
    )
}
