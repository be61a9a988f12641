"""The worst error of each real unary function and its derivative, in ULP, against mpmath."""

import argparse
import importlib.util
import os
import re
import sys
from pathlib import Path

import numpy as np

import tcalc
from scripts.accuracy_truth import ELEMENTARY, TRUTHS, errors, exact, points

PAGE = Path(__file__).parent.parent / "docs" / "accuracy.md"
TARGETS = (4, 8)
"""For the values and the derivatives of elementary functions."""


def with_tcalc(jit):
    return lambda name, x: tcalc.evaluate(f"y = {name}(x); (y, grad(y, x))", {"x": x}, jit=jit)


def first_found(name, *modules):
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def with_torch(name, x):
    import torch

    name = {"log_sigmoid": "logsigmoid"}.get(name, name)
    x = torch.tensor(x, requires_grad=True)
    if name == "cbrt":  # PyTorch has none
        return ()
    y = first_found(name, torch, torch.special, torch.nn.functional)(x)
    return y.detach().numpy(), torch.autograd.grad(y.sum(), x)[0].numpy()


def with_jax(name, x):
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    import jax
    import jax.scipy.special

    jax.config.update("jax_enable_x64", True)
    function = first_found(name, jax.numpy, jax.nn, jax.scipy.special, jax.lax)
    options = {"approximate": False} if name == "gelu" else {}
    return [np.asarray(part) for part in jax.jit(jax.vmap(jax.value_and_grad(lambda v: function(v, **options))))(x)]


def shown(error):
    return f"{error:.1f}" if error < 10 else f"{error:.0f}" if error < 1e4 else re.sub(r"\+0?", "", f"{error:.0e}")


def sweep(name, dtype, count, runners):
    """For each runner, the worst (error, point) of the value and of the slope."""
    x = points(name, dtype, count)
    wanted = [exact(name, order, x) for order in (0, 1)]
    worst = {}
    for label, run in runners.items():
        worst[label] = []
        for order, got in enumerate(run(name, x)):
            found = errors(name, order, x, got, wanted[order])
            if not label.startswith("tcalc"):
                # JAX flushes subnormals to 0 by design, which would hide everything else in its column.
                smallest = np.finfo(dtype).tiny
                found = np.where((abs(x) < smallest) | [abs(w) < float(smallest) for w in wanted[order]], 0, found)
            worst[label].append((found.max(), x[found.argmax()]))
    return worst


def table(names, dtype, count, runners, *, places):
    """Markdown, and the elementary functions that miss their targets."""
    lines, misses = [f"| {dtype} | {' | '.join(runners)} |", "|---|" + "--:|" * len(runners)], []
    print(*lines, sep="\n")
    for name in names:
        worst = sweep(name, dtype, count, runners)
        cells = [" / ".join(shown(e) + f" at {x!s}" * places for e, x in pair) or "none" for pair in worst.values()]
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
        own = [pair for label, pair in worst.items() if label.startswith("tcalc") and name in ELEMENTARY]
        if any(error > target for pair in own for (error, _), target in zip(pair, TARGETS, strict=True)):
            misses.append(f"{name} in {dtype}")
    print()
    return "\n".join(lines), misses


def with_rows_renewed(page: str, dtype: str, whole_table: str) -> str:
    """The page shows only some of the functions."""
    rows = {row.split("|")[1]: row for row in whole_table.splitlines()}

    def renewed(old: re.Match[str]) -> str:
        return "\n".join(rows.get(row.split("|")[1], row) for row in old[0].splitlines())

    return re.sub(rf"^\| {dtype} \|.*(\n\|.*)*", renewed, page, flags=re.MULTILINE)


def main():
    parser = argparse.ArgumentParser(prog="scripts/accuracy", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FUNCTION", help="default: all")
    parser.add_argument("--points", type=int, default=1800, help="for each function and dtype (default: 1800)")
    parser.add_argument("--no-peers", action="store_true", help="leave out PyTorch and JAX")
    parser.add_argument("--places", action="store_true", help="show where each worst error is")
    parser.add_argument("--write", action="store_true", help="renew the rows in docs/accuracy.md")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(TRUTHS)):
        parser.error(f"no reference for {', '.join(unknown)}: choose from {', '.join(TRUTHS)}")
    if options.write and (options.names or options.places):
        parser.error("--write takes the whole plain table")
    runners = {"tcalc, NumPy": with_tcalc("never"), "tcalc, compiled": with_tcalc("always")}
    for label, module, run in (("PyTorch", "torch", with_torch), ("JAX", "jax", with_jax)):
        if not options.no_peers and importlib.util.find_spec(module):
            runners[label] = run
    misses = []
    for dtype in ("float32", "float64"):
        text, missed = table(options.names or TRUTHS, dtype, options.points, runners, places=options.places)
        misses += missed
        if options.write:
            PAGE.write_text(with_rows_renewed(PAGE.read_text(), dtype, text))
    if misses:
        sys.exit(f"over {TARGETS[0]} ULP for a value or {TARGETS[1]} for a derivative: {', '.join(misses)}")


if __name__ == "__main__":
    main()
