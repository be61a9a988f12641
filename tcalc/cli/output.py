"""Printing results and notes."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from tcalc.cli.arguments import Arguments
from tcalc.display.data import json_string, json_tensor, json_type
from tcalc.display.plain import plain
from tcalc.errors import Notify, printable
from tcalc.session import Result
from tcalc.storage import Tensor


def notifier(arguments: Arguments) -> Notify:
    def notify(note: str) -> None:
        if not arguments.quiet:
            print("note: " + "\n".join(map(printable, note.split("\n"))), file=sys.stderr)

    return notify


def chosen_format(arguments: Arguments) -> str:
    return arguments.format or ("pretty" if sys.stdout.isatty() else "plain")


def print_results(tensors: Mapping[str, Tensor], arguments: Arguments, *, named: bool) -> None:
    """`named` puts `name = ` before each."""
    write = sys.stdout.writelines
    if chosen_format(arguments) == "json":
        for position, (name, tensor) in enumerate(tensors.items()):
            write([", " if position else "{", json_string(name), ": "])
            write(json_tensor(tensor))
        write("}\n" if tensors else "")
        return
    for name, tensor in tensors.items():
        write(f"{name} = " if named else "")
        write(plain(tensor, arguments.precision))
        write("\n")


def print_types(results: Mapping[str, Result], arguments: Arguments) -> None:
    if chosen_format(arguments) == "json":
        entries = (f"{json_string(name)}: {{{json_type(r.dtype, r.shape)}}}" for name, r in results.items())
        print(f"{{{', '.join(entries)}}}")
        return
    for name, result in results.items():
        print(f"{name}: {result.dtype} {result.shape}")
