"""How often `tcalc check` is right about honest and faulty kernels, beside `allclose` at the usual tolerances."""

from __future__ import annotations

import math
import statistics
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

import tcalc
from scripts.benchmarks import tensor_cores
from scripts.benchmarks.measure import print_table
from scripts.benchmarks.verdicts.cases import Case, Kernel, cases

# The defaults of torch.testing.assert_close, and what tests of kernels commonly widen them to.
_STRICT = {torch.float32: (1.3e-6, 1e-5), torch.float16: (1e-3, 1e-5), torch.bfloat16: (1.6e-2, 1e-5)}
_LOOSE = {torch.float32: (1e-4, 1e-4), torch.float16: (1e-2, 1e-2), torch.bfloat16: (1e-2, 1e-2)}


class Outcome(NamedTuple):
    label: str
    kind: str
    """`honest`, `gross` or `subtle`."""
    dtype: Any
    record: dict[str, Any]
    allclose: tuple[bool, ...]


def run(options: Namespace) -> None:
    outcomes = [
        outcome
        for dtype in _STRICT
        for name, case in cases(dtype).items()
        if options.only in name
        for seed in range(1 if options.quick else 3)
        for outcome in _outcomes(name, case, dtype, seed)
    ]
    header = [
        "kernels",
        "dtype",
        "cases",
        "rounding",
        "inconclusive",
        "wrong",
        "assert_close fails",
        "loose allclose fails",
    ]
    print_table(f"Verdicts on {len(outcomes):,} tensors", header, _counts(outcomes))
    missed = [each for each in outcomes if (each.record["verdict"] == "rounding") != (each.kind == "honest")]
    rows = ([each.label, each.dtype, each.record["verdict"], each.record["reason"]] for each in missed)
    print_table("Honest kernels that did not pass, and faults that did", ["kernel", "dtype", "verdict", "reason"], rows)
    print_table("Expected error over the real one", ["kernel", "least", "median", "most"], _depths(outcomes))
    if options.only in "tensor cores":
        header = ["operands", "products", "pass", "pass as the report says", "1% too large: fail"]
        print_table("Products from a model of the H100's tensor cores", header, _products(quick=options.quick))


def _products(*, quick: bool) -> Iterator[list[Any]]:
    lengths = (24, 4104) if quick else (8, 24, 72, 200, 520, 1000, 2048, 4104, 8200, 14336)
    for name, core in tensor_cores.CORES.items():
        cases = [each[1:] for length in lengths for each in tensor_cores.operands(core, length)]
        counts = [0, 0, 0]
        for a, b in cases:
            check, got = (
                partial(tcalc.check, "float32(a) @ float32(b)", {"a": a, "b": b}),
                tensor_cores.product(core, a, b),
            )
            report = check(got)
            needs = report.json["needs"]
            outcomes = report, needs and needs == core.needs and check(got, **needs), not check(got * 1.01)
            counts = [count + bool(outcome) for count, outcome in zip(counts, outcomes, strict=True)]
        yield [name, len(cases), *counts]


def _outcomes(name: str, case: Case, dtype: Any, seed: int) -> Iterator[Outcome]:
    """Honest kernels run both eagerly and in float32 inside. Faulty ones alternate."""
    torch.manual_seed(seed)
    inputs = {key: _normal(shape).to(dtype) for key, shape in case.shapes.items()}
    exact = {key: tensor.double() for key, tensor in inputs.items()}
    upstream = torch.randn(case.honest[0](*exact.values()).shape).to(dtype)
    truth = _results(case.honest[0], exact, case.backward, upstream, torch.float64, torch.float64)
    runs = [
        ("honest", str(at), kernel, inside)
        for at, kernel in enumerate(case.honest)
        for inside in {dtype, torch.float32}
    ]
    for kind, faults in (("gross", case.gross), ("subtle", case.subtle)):
        runs += [(kind, fault, kernel, dtype if seed % 2 else torch.float32) for fault, kernel in faults.items()]
    for kind, label, kernel, inside in runs:
        got = _results(kernel, inputs, case.backward, upstream, inside, dtype)
        report = tcalc.check(case.program, inputs, got, upstream=upstream if case.backward else None)
        for record in report.json["tensors"]:
            mine, true = got[record["name"]].double(), truth[record["name"]]
            close = tuple(torch.allclose(mine, true, *tolerances[dtype]) for tolerances in (_STRICT, _LOOSE))
            yield Outcome(f"{name}, {record['name']}, {label}, seed {seed}, in {inside}", kind, dtype, record, close)


def _normal(shape: tuple[Any, ...]) -> Any:
    return torch.randn(shape[:-1]) * shape[-1] if isinstance(shape[-1], float) else torch.randn(shape)


def _results(kernel: Kernel, inputs: dict[str, Any], by: str, upstream: Any, inside: Any, dtype: Any) -> dict[str, Any]:
    leaves = {key: tensor.to(inside).detach().requires_grad_(key == by) for key, tensor in inputs.items()}
    results = {"out": (out := kernel(*leaves.values()))}
    if by:
        (results[f"grad_{by}"],) = torch.autograd.grad(out, leaves[by], upstream.to(out.dtype))
    return {key: tensor.detach().to(dtype) for key, tensor in results.items()}


def _counts(outcomes: Sequence[Outcome]) -> Iterator[list[Any]]:
    for kind in ("honest", "gross", "subtle"):
        for dtype in _STRICT:
            own = [each for each in outcomes if (each.kind, each.dtype) == (kind, dtype)]
            verdicts = [each.record["verdict"] for each in own]
            counts = [verdicts.count(verdict) for verdict in ("rounding", "inconclusive", "wrong")]
            failures = [sum(not each.allclose[at] for each in own) for at in (0, 1)]
            yield [kind, str(dtype).removeprefix("torch."), len(own), *counts, *failures]


def _depths(outcomes: Sequence[Outcome]) -> Iterator[list[str]]:
    ratios: dict[str, list[float]] = {}
    for each in outcomes:
        if each.kind == "honest" and "layers" in each.label and 0 < each.record["rel_l2"] < math.inf:
            ratio = each.record["expected_rel_l2"] / each.record["rel_l2"]
            ratios.setdefault(", ".join(each.label.split(", ")[:2]), []).append(ratio)
    for label, own in ratios.items():
        yield [label, *(f"{pick(own):.1f}" for pick in (min, statistics.median, max))]
