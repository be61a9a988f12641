"""The text of --help."""

from __future__ import annotations

from tcalc.cli.options import OPTIONS

_GUIDE = """\
tcalc: NumPy syntax over your files, with gradients.

  tcalc 'pow([1, 2, 3], 2.1)'
  tcalc 'pow(x, y)' x=x.npy y=y.npy --grad x,y -o result.npz
  tcalc '(x - mean(x)) / std(x)' 'x=raw/{id}.npy' -o 'norm/{id}.npy'
  tcalc 'norm(w)' 'w=model.safetensors:{key}'

usage:
  tcalc [options] PROGRAM [NAME=VALUE ...]
  tcalc [options] -f SCRIPT [NAME=VALUE ...]
  tcalc [-i NAME=VALUE ...]      the REPL, where :help lists the functions
  tcalc show FILE ...            a row of statistics for each tensor
  tcalc diff GOT REF             compare files, containers or folders
  tcalc check PROGRAM [NAME=VALUE ...] --got FILE    a bug, or only rounding?

VALUE is a file (.npy .safetensors .pt .gguf .h5 .png .csv and more), FILE:KEY,
FILE:float32[-1,8] for raw bytes, - for stdin, a {name} pattern or an expression

options:
"""
_STATUSES = "\nexit status: 0 done, 1 a difference or a failed assertion, 2 an error\n"


def usage() -> str:
    rows = [(f"{option.flags.split()[0]} {option.placeholder}", option.help) for option in OPTIONS]
    width = max(len(left) for left, _ in rows)
    return _GUIDE + "".join(f"  {left:{width}}  {text}\n" for left, text in rows) + _STATUSES
