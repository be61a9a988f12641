"""The command line's options.

argparse would take `-ones(3)` for `-o nes(3)` and refuse `-a+b`. Here only exact names are options.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tcalc.dtypes import SPELLINGS
from tcalc.engine import ENGINES, JIT_MODES, Settings
from tcalc.errors import Notify, TcalcError, shorten, suggest
from tcalc.float_formats import ROUNDING_FUNCTIONS
from tcalc.io import at_home

SUBCOMMANDS = ("show", "diff", "check", "help")
DIFF_OPTIONS, CHECK_OPTIONS = "--rtol --atol --max-l2 --squeeze --match", "--got --compute --allow"
BATCH_OPTIONS = "--stack --concat --dry-run --skip-existing --update"
PLOT_OPTIONS = "--xlabel --ylabel --log --markers"
_STEP_FORMATS = ("float64", "float32", "tf32", "float16", "bfloat16")
_MATCHES, _SHELLS = ("names", "values"), ("bash", "zsh", "fish")
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def _whole(least: int, most: float = math.inf) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (re.fullmatch("[0-9]{1,40}", text) and least <= int(text) <= most):
            raise ValueError(f"a whole number from {least} {'up' if most == math.inf else f'to {most}'}")
        return int(text)

    return read


def _names(text: str) -> str:
    if not all(name.strip() for name in text.split(",")):
        raise ValueError("names with commas between them")
    return text


def _tolerance(text: str) -> float:
    if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?", text):
        raise ValueError("a number from 0 up, such as 1e-5")
    return float(text)


def _stored_type(text: str) -> str:
    if text not in (*SPELLINGS, *ROUNDING_FUNCTIONS):
        raise ValueError(f"a dtype such as bfloat16, or one of {', '.join(ROUNDING_FUNCTIONS)}")
    return text


def _size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]*)?(?:e[0-9]{1,2})?) ?(?:([kmgt])(i?))?b?", text.lower())
    if not match or not (size := int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2] or ""])):
        raise ValueError("a size such as 500MB or 2GiB")
    return size


class Option(NamedTuple):
    flags: str
    field: str
    help: str
    placeholder: str = ""
    read: Callable[[str], Any] = str
    choices: Sequence[str] = ()


OPTIONS = (
    Option("-f --file", "scripts", "run a script; several run in order", "SCRIPT", at_home),
    Option("-i --interactive", "interactive", "the REPL, with the variables that are given"),
    Option("--grad", "grad", "also compute grad_x and grad_y, in the same pass", "x,y", _names),
    Option("--upstream", "upstream", "the upstream gradient for --grad", "VALUE", at_home),
    Option("-o --output", "outputs", "write a result or a variable; - is stdout", "[NAME=]PATH"),
    Option("--store", "store", "write results as this dtype, or as an 8-bit float", "DTYPE", _stored_type),
    Option("--keep", "keep", "copy this file's other tensors into the output", "FILE", at_home),
    Option("--format", "format", "pretty, plain, json or csv", "FORMAT", choices=("pretty", "plain", "json", "csv")),
    Option("--plot", "plot", "draw to a .png, .svg or .pdf; - is the terminal", "FILE", at_home),
    Option("--xlabel", "xlabel", "the label of the plot's horizontal axis", "TEXT"),
    Option("--ylabel", "ylabel", "the label of the plot's vertical axis", "TEXT"),
    Option("--log", "log", "the plot's logarithmic axes: x, y or xy", "AXES", choices=("x", "y", "xy")),
    Option("--markers", "markers", "mark each point of the plot"),
    Option("--shapes", "shapes", "only dtypes and shapes; x=float32[3,4] declares one"),
    Option("--assert", "asserts", "exit with 1 unless the whole result is true"),
    Option("--explain", "explain", "draw the expression with values and digits lost"),
    Option("--why", "why", "name the operation that first made a NaN or inf"),
    Option("--stack", "stack", "stack the matches, or groups: -o 'rows.csv:{label}'"),
    Option("--concat", "concat", "like --stack, but join them along their first axis"),
    Option("--dry-run", "dry_run", "show how a batch is paired, and stop"),
    Option("--skip-existing", "skip_existing", "resume a batch: skip items whose outputs exist"),
    Option("--update", "update", "redo the items whose outputs are missing or stale"),
    Option("--finish", "finish", "do the last renames of a batch that was killed", "FOLDER", at_home),
    Option("--got", "got", "for check: a kernel's output or gradient", "[NAME=]FILE"),
    Option("--compute", "compute", "for check: what the kernel's steps round to", "DTYPE", choices=_STEP_FORMATS),
    Option("--allow", "allow", "for check: shortcuts that the kernel may take", "NAME,NAME"),
    Option("--rtol", "rtol", "for diff: the relative tolerance", "R", _tolerance),
    Option("--atol", "atol", "for diff: the absolute tolerance", "A", _tolerance),
    Option("--max-l2", "max_l2", "for diff: judge by the relative L2 error instead", "E", _tolerance),
    Option("--squeeze", "squeeze", "for diff: ignore axes of length 1"),
    Option("--match", "match", "for diff: pair tensors by names, or by values too", "BY", choices=_MATCHES),
    Option("--engine", "engine", "numpy, or cupy for a GPU", "NAME", choices=ENGINES),
    Option("--jit", "jit", "compile CPU kernels: auto, always or never", "WHEN", choices=JIT_MODES),
    Option("--threads", "threads", "default: the cores that the process may use", "N", _whole(1, 4096)),
    Option("--memory", "memory", "default: half of what is available", "SIZE", _size),
    Option("--cluster", "cluster", "run on Dask: an address, a scheduler file, or local", "WHERE"),
    Option("--seed", "seed", "fix rand, randn and randint", "N", _whole(0)),
    Option("--precision", "precision", "significant digits to print", "DIGITS", _whole(1, 17)),
    Option("--color", "color", "auto, always or never", "WHEN", choices=("auto", "always", "never")),
    Option("--quiet", "quiet", "no notes and no progress"),
    Option("--completion", "completion", "print a script for bash, zsh or fish", "SHELL", choices=_SHELLS),
    Option("--version", "version", "print the version"),
    Option("--help", "help", "print this guide; after a command, its own"),
)
_BY_FLAG = {flag: option for option in OPTIONS for flag in option.flags.split()}


class Arguments:
    """A field for each option, and the `plain` arguments that are left after the `subcommand`."""

    upstream: str | None = None
    keep: str | None = None
    finish: str | None = None
    store = completion = xlabel = ylabel = log = ""
    plot: str | None = None
    format: str | None = None
    cluster: str | None = None
    rtol: float | None = None
    atol: float | None = None
    max_l2: float | None = None
    compute: str | None = None
    squeeze = False
    match = "names"
    threads: int | None = None
    memory: int | None = None
    seed: int | None = None
    precision: int | None = None
    engine, jit, color = "numpy", "auto", "auto"
    interactive = shapes = asserts = explain = why = markers = quiet = version = help = False
    stack = concat = dry_run = skip_existing = update = False

    def __init__(self, words: Sequence[str]) -> None:
        self.plain: list[str] = []
        self.scripts: list[str] = []
        self.grad: list[str] = []
        self.outputs: list[str] = []
        self.got: list[str] = []
        self.allow: list[str] = []
        self.given: set[str] = set()
        """The first name of each option that was used."""
        # What follows `help` is asked about, even an option.
        pending = list(reversed(["--", *words] if [*words[:1]] == ["help"] else words))
        while pending:
            word = pending.pop()
            flag, equals, attached = word.partition("=") if word.startswith("--") else (word, "", "")
            if word == "--":
                self.plain += reversed(pending)
                break
            if flag in _BY_FLAG:
                self._set(_BY_FLAG[flag], flag, attached if equals else None, pending)
            elif re.fullmatch(r"--[A-Za-z][\w-]*", flag):
                raise TcalcError(f"unknown option {shorten(flag)}", hint=suggest(flag, _BY_FLAG) or "see tcalc --help")
            else:
                self.plain.append(at_home(word))
        # With a binding beside it, -h is a program: minus h.
        self.help = self.help or (self.plain[-1:] == ["-h"] and all(word in SUBCOMMANDS for word in self.plain[:-1]))
        self.subcommand = self.plain.pop(0) if self.plain and self.plain[0] in SUBCOMMANDS else None
        self.grad, self.allow = (
            list(dict.fromkeys(name.strip() for names in lists for name in names.split(",")))
            for lists in (self.grad, self.allow)
        )

    def _set(self, option: Option, flag: str, attached: str | None, pending: list[str]) -> None:
        self.given.add(option.flags.split()[0])
        if not option.placeholder:
            if attached is not None:
                raise TcalcError(f"{flag} takes no value")
            setattr(self, option.field, True)
            return
        if attached is None and (not pending or pending[-1] in _BY_FLAG):
            raise TcalcError(f"{flag} needs a value: {flag} {option.placeholder}")
        text = pending.pop() if attached is None else attached
        if option.choices and text not in option.choices:
            raise TcalcError(f"{flag} takes one of {', '.join(option.choices)}, not {shorten(text)!r}")
        try:
            value = option.read(text)
        except ValueError as expected:
            raise TcalcError(f"{flag} takes {expected}, not {shorten(text)!r}") from None
        if isinstance(earlier := getattr(self, option.field), list):
            earlier.append(value)
        else:
            setattr(self, option.field, value)

    def refuse(self, flags: str, where: str) -> None:
        """An option that would be ignored is an error."""
        for flag in flags.split():
            if flag in self.given:
                raise TcalcError(f"{flag} has no meaning {where}")

    def note_unused(self, flags: str, where: str, notify: Notify) -> None:
        """For an option that does no harm where it does nothing, as in an alias."""
        for flag in flags.split():
            if flag in self.given:
                notify(f"{flag} has no effect {where}")

    @property
    def prints_data(self) -> bool:
        """Whether stdout is for another program, so that nothing else may go there."""
        return self.format in ("json", "csv")

    @property
    def settings(self) -> Settings:
        return Settings(self.engine, self.jit, self.threads, self.memory, self.cluster)


def split_name(word: str) -> tuple[str | None, str]:
    """`NAME=VALUE` as its two parts. Where no name comes first, the whole is the value."""
    name, equals, value = word.partition("=")
    return (name.strip(), at_home(value)) if equals and name.strip().isidentifier() else (None, at_home(word))


def output_of(word: str) -> tuple[str | None, str]:
    """The value of -o as its name and path. `lr.max=0.1.npy` is a file, but `norm.weight=x.npz` hardly."""
    if dotted := re.fullmatch(r"([\w{}-]+(?:\.[\w{}-]+)+)=([^0-9{].*)", word):
        key, path = dotted.groups()
        hint = f"to store the result under that key, write -o {path}:{key}; for a file of that name, ./{word}"
        raise TcalcError(f"-o {shorten(word)}: {key} is not the name of a result or a variable", hint=hint)
    return split_name(word)


def bindings_of(words: Sequence[str]) -> dict[str, str]:
    bindings: dict[str, str] = {}
    for word in words:
        name, value = split_name(word)
        if name is None:
            hint = "put the whole program in quotes, and give each input a name: x=data.npy"
            raise TcalcError(f"expected NAME=VALUE, not {shorten(word)!r}", hint=hint)
        if name in bindings:
            raise TcalcError(f"{name} is bound twice")
        if not value.strip():
            raise TcalcError(f"{name}= has no value")
        bindings[name] = value
    return bindings
