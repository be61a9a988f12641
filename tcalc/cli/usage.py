"""The text of --help."""

from __future__ import annotations

from collections.abc import Iterable

from tcalc.cli.options import CHECK_OPTIONS, DIFF_OPTIONS, OPTIONS, PLOT_OPTIONS, Option
from tcalc.cli.reports import EVALUATION_OPTIONS, PROGRAM_OPTIONS

_GUIDE = """\
tcalc: NumPy syntax over your files, with gradients.

  tcalc 'pow([1, 2, 3], 2.1)'
  tcalc 'pow(x, y)' x=x.npy y=y.npy --grad x,y -o result.npz
  tcalc '{"low": min(x), "high": max(x)}' raw/*.npy -o ranges.csv
  tcalc '(x - mean(x)) / std(x)' 'x=raw/{id}.npy' -o 'norm/{id}.npy'
  tcalc 'norm(w)' 'w=model.safetensors:{key}'

  tcalc [options] PROGRAM [NAME=VALUE ...] [FILE ...]    or -f SCRIPT
  tcalc [-i NAME=VALUE ...]      the REPL
  tcalc help [NAME]              all functions, or one; a command or an option
  tcalc show FILE ...            a row of statistics for each tensor
  tcalc diff GOT REF             compare files, containers or folders
  tcalc check PROGRAM [NAME=VALUE ...] --got FILE    a bug, or only rounding?

VALUE is a file (.npy .safetensors .pt .gguf .h5 .png .csv and more), FILE:KEY,
FILE:float32[-1,8] for raw bytes, - for stdin, a glob, a {name} pattern or an
expression. Files without a name, or a pipe, bind the program's one free name.
"""
_SHOW = """\
tcalc show FILE ...: a row of statistics for each tensor.

  tcalc show x.npy model.safetensors dumps/
  tcalc show 'model.safetensors:h.{i}.mlp.c_fc.weight' --format csv

FILE may also be a folder, FILE:KEY, a glob or a {name} pattern.
"""
_DIFF = """\
tcalc diff GOT REF: compare tensors, and say where and how they differ.

  tcalc diff out.npy expected.npy --rtol 1e-3
  tcalc diff 'port.safetensors:blk.{i}.out' 'ref.pt:model.layers.{i}'

Each side is a file, a folder, FILE:KEY, a glob or a {name} pattern.
"""
_CHECK = """\
tcalc check PROGRAM [NAME=VALUE ...] --got FILE: a bug, or only rounding?

  tcalc check 'softmax(x)' x=x.npy --got out.npy
  tcalc check -f norm.tc x=x.npy --upstream dy.npy --got grad_x=dx.npy

PROGRAM is the reference, and the tolerance is worked out from it.
"""
_ONLY_WITH = {"--plot": PLOT_OPTIONS, "diff": DIFF_OPTIONS, "check": CHECK_OPTIONS}
_NO_COMMANDS = "--finish --completion --version --help"
_COMMANDS = {
    "show": (_SHOW, f"{EVALUATION_OPTIONS} {PROGRAM_OPTIONS} {DIFF_OPTIONS} {CHECK_OPTIONS} --plot --memory"),
    "diff": (_DIFF, f"{EVALUATION_OPTIONS} {PROGRAM_OPTIONS} {CHECK_OPTIONS}"),
    "check": (_CHECK, f"{EVALUATION_OPTIONS} {DIFF_OPTIONS}"),
}
"""The guide to each, and the options that it does not take."""
_STATUSES = "\nexit status: 0 done, 1 a difference or a failed assertion, 2 an error\n"


def usage(command: str | None) -> str:
    if command in _COMMANDS:
        guide, others = _COMMANDS[command]
        options = [option for option in OPTIONS if option.flags.split()[0] not in f"{others} {_NO_COMMANDS}".split()]
        return f"{guide}\noptions:\n{option_rows(options).replace(f'for {command}: ', '')}{_STATUSES}"
    options = [option for option in OPTIONS if option.flags not in " ".join(_ONLY_WITH.values()).split()]
    own = "".join(f"  {owner} also takes {flags}\n" for owner, flags in _ONLY_WITH.items())
    return f"{_GUIDE}\noptions:\n{option_rows(options)}{own}{_STATUSES}"


def option_rows(options: Iterable[Option]) -> str:
    rows = [(f"{option.flags.split()[0]} {option.placeholder}", option.help) for option in options]
    width = max(len(left) for left, _ in rows)
    return "".join(f"  {left:{width}}  {text}\n" for left, text in rows)
