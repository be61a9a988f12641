"""Printing results and notes."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from functools import partial

from tcalc.cli.options import Arguments
from tcalc.display.progress import Bar
from tcalc.display.tensors.data import csv_row, csv_table, json_object, json_string, json_type
from tcalc.display.tensors.plain import plain, plain_text
from tcalc.errors import Notify, TcalcError, printable
from tcalc.interpreter.library.host import Printer
from tcalc.job import Job, Printed
from tcalc.ops.sparse.tensor import Sparse
from tcalc.storage import SparseArray


def notifier(arguments: Arguments) -> Notify:
    return (lambda note: None) if arguments.quiet else partial(print_message, arguments, "note: ")


def print_message(arguments: Arguments, label: str, text: str) -> None:
    with _using_stderr():
        if _is_for_people(arguments):
            from tcalc.display import console

            console.print_note(console.make_console(arguments.color, stderr=True), text, label)
        else:
            print(label + "\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def printer(arguments: Arguments, *, to_stdout: bool) -> Printer:
    """For the language's `print`. A batch sends it to its workers, so it must pickle."""
    return Printer(partial(plain_text, precision=arguments.precision), partial(_print, to_stdout=to_stdout))


def _print(text: str, *, to_stdout: bool) -> None:
    with _using_stderr():
        print(text, end="", file=sys.stdout if to_stdout else sys.stderr, flush=True)


def print_error(error: TcalcError, arguments: Arguments) -> None:
    with _using_stderr():
        if _is_for_people(arguments):
            from tcalc.display import console

            console.print_error(console.make_console(arguments.color, stderr=True), error)
        else:
            print(f"error: {error}", file=sys.stderr)


def print_refutation(how: str) -> None:
    with _using_stderr():
        print(f"assertion failed: {printable(how)}", file=sys.stderr)


@contextlib.contextmanager
def _using_stderr() -> Iterator[None]:
    """Keeps the order of lines where both streams go to one file."""
    with Bar.out_of_the_way():
        sys.stdout.flush()
        yield


def _is_for_people(arguments: Arguments) -> bool:
    return arguments.color == "always" or sys.stderr.isatty()


def chosen_format(arguments: Arguments) -> str:
    return arguments.format or ("pretty" if sys.stdout.isatty() else "plain")


def require_printable(job: Job, arguments: Arguments) -> None:
    """Refuses, before the work, what the format cannot hold."""
    for name, result in job.results.items():
        if arguments.format == "csv" and name in job.printed:
            if isinstance(result, Sparse):
                raise TcalcError(f"{name} is sparse, and csv cannot hold that", hint="use dense(x), or --format json")
            if result.ndim > 2:
                hint = "reshape it to a matrix, or use --format json"
                raise TcalcError(f"{name} has the shape {result.shape}, and csv holds two axes at most", hint=hint)


def print_results(results: Mapping[str, Printed], arguments: Arguments, *, named: bool) -> None:
    """`named` gives each its name."""
    write = sys.stdout.writelines
    chosen = chosen_format(arguments)
    if chosen == "json":
        write(json_object(results))
        write("\n")
    elif chosen == "csv" and results:
        dense = {name: result for name, result in results.items() if not isinstance(result, SparseArray)}
        write(csv_table(dense, arguments.precision, named=named))
    else:
        for name, result in results.items():
            if chosen == "pretty" and not isinstance(result, str):
                from tcalc.display.console import make_console
                from tcalc.display.tensors.pretty import Pretty

                make_console(arguments.color).print(Pretty(name if named else "", result, arguments.precision))
            else:
                write([f"{printable(name)} = " if named else ""])
                write(plain(result, arguments.precision))
                write("\n")


def print_types(job: Job, arguments: Arguments) -> None:
    results, chosen = job.results, chosen_format(arguments)
    if chosen == "json":
        entries = [f"{json_string(name)}: {{{json_type(r.dtype, r.shape)}}}" for name, r in results.items()]
        entries += [f"{json_string(name)}: {json_string(text)}" for name, text in job.texts.items()]
        print(f"{{{', '.join(entries)}}}")
    elif chosen == "csv":
        rows = [(name, str(result.dtype), str(result.shape)) for name, result in results.items()]
        rows += [(name, text, "") for name, text in job.texts.items()]
        sys.stdout.writelines(map(csv_row, [("name", "dtype", "shape"), *rows]))
    else:
        for name, result in results.items():
            print(f"{printable(name)}: {'sparse ' if isinstance(result, Sparse) else ''}{result.dtype} {result.shape}")
        for name, text in job.texts.items():
            print(f"{printable(name)}:", *plain(text))
