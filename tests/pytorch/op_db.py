"""PyTorch's own database of operators and samples, through both ways in: as a traced reference, and as a script.

`python -m tests.pytorch.op_db [SAMPLES [PATTERN]]` tries every operator, and lists those that do not pass.
"""

import collections
import random
import re
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import tcalc

OPERATORS = {op.full_name: op for op in op_db if op.supports_dtype(torch.float32, "cpu") and "jiterator" not in op.name}
_ARBITRARY = re.compile("rand|empty|eigh?$|^item$")
"""A script has other random numbers and other signs of vectors, and gives Python's numbers in float64."""


def samples_of(op, most):
    """The same few each time: each as a function of tensors, its tensors, and whether PyTorch has their gradients."""
    torch.manual_seed(0)
    found = list(op.sample_inputs("cpu", torch.float32, requires_grad=op.supports_autograd))
    for sample in random.Random(0).sample(found, min(most, len(found))):
        leaves, tree = tree_flatten(((sample.input, *sample.args), sample.kwargs))
        tensors = [x for x in leaves if torch.is_tensor(x)]

        def call(*given, leaves=leaves, tree=tree):
            pending = iter(given)
            return tree_unflatten([next(pending) if torch.is_tensor(x) else x for x in leaves], tree)

        def function(*given, call=call):
            args, kwargs = call(*given)
            found = op(*args, **kwargs)
            return torch.tensor(found) if isinstance(found, bool | int | float) else found

        # eig's backward pass refuses a random upstream gradient.
        if results := [
            y
            for y in tree_leaves(function(*(x.clone() if x._base is None else x for x in tensors)))
            if torch.is_tensor(y)
        ]:
            yield function, call, tensors, any(y.requires_grad for y in results) and op.name != "linalg.eig"


def as_reference(function, tensors, backward):
    try:
        tcalc.assert_correct(function, function, *tensors, backward=backward)
    except tcalc.TcalcError as error:
        return "refused", error.message
    except AssertionError as error:
        if "NaN on both sides" in str(error) and ": wrong" not in str(error):
            return "outside the domain", ""
        verdicts = re.findall(r"(?m)^\S+: (?!rounding)(\w+).*", str(error))
        return "inconclusive" if set(verdicts) == {"inconclusive"} else "wrong", str(error).split("\n", 1)[-1]
    return "passed", ""


class _Text(str):
    __repr__ = str.__str__


def as_script(op, function, call, tensors, backward):
    """A script may refuse what it lacks, but what it gives must be PyTorch's, in PyTorch's dtype."""
    if _ARBITRARY.search(op.name):
        return "refused", ""
    names = [f"x{at}" for at in range(len(tensors))]
    args, kwargs = call(*map(_Text, names))
    arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
    is_function = "." in op.name or hasattr(torch, op.name)
    callee = f"torch.{op.name}" if is_function else f"{arguments.pop(0)}.{op.name}"
    results = [y for y in tree_leaves(function(*tensors)) if torch.is_tensor(y)]
    marked = [(name, x) for name, x in zip(names, tensors, strict=True) if x.requires_grad]
    lines = ["import torch", *(f"{name}.requires_grad_()" for name, _ in marked)]
    lines.append(f"ys = {callee}({', '.join(arguments)})" + ("," if torch.is_tensor(function(*tensors)) else ""))
    inputs, wanted = dict(zip(names, tensors, strict=True)), [y.detach() for y in results]
    if backward and results[0].requires_grad:
        inputs["upstream"] = torch.randn(results[0].shape, dtype=results[0].dtype)
        slopes = torch.autograd.grad(results[0], [x for _, x in marked], inputs["upstream"], allow_unused=True)
        marked = [(name, slope) for (name, _), slope in zip(marked, slopes, strict=True) if slope is not None]
        lines.append("ys[0].backward(upstream)")
        wanted += [slope for _, slope in marked]
    else:
        marked = []
    lines.append(f"(*ys, {''.join(f'{name}.grad, ' for name, _ in marked)})")
    try:
        got = tcalc.evaluate("\n".join(lines), inputs, jit="never")
        torch.testing.assert_close([_tensor(x) for x in got], wanted, rtol=2e-3, atol=2e-4, equal_nan=True)
    except tcalc.TcalcError as error:
        return "refused", error.message
    except AssertionError as error:
        return "different", f"{lines[len(lines) - 2 - bool(marked)]} {[tuple(x.shape) for x in tensors]} {error}"
    return "passed", ""


def _tensor(array):
    return (
        torch.from_numpy(array.astype("float32")).bfloat16() if array.dtype.name == "bfloat16" else torch.tensor(array)
    )


def outcomes(name, most):
    """For each way in, the worst outcome among the samples, and why."""
    order = ["outside the domain", "passed", "refused", "inconclusive", "wrong", "different"]
    worst = dict.fromkeys(("reference", "script"), (order[0], ""))
    with warnings.catch_warnings(action="ignore"):
        for function, call, tensors, backward in samples_of(OPERATORS[name], most):
            found = (
                as_reference(function, tensors, backward),
                as_script(OPERATORS[name], function, call, tensors, backward),
            )
            for way, outcome in zip(worst, found, strict=True):
                worst[way] = max(worst[way], outcome, key=lambda each: order.index(each[0]))
    return worst


if __name__ == "__main__":
    counts = collections.Counter()
    for name in filter(re.compile(sys.argv[2] if sys.argv[2:] else "").search, OPERATORS):
        try:
            found = outcomes(name, int(sys.argv[1]) if sys.argv[1:] else 5)
        except Exception as error:
            found = {"reference": ("crashed", repr(error))}
        for way, (outcome, why) in found.items():
            counts[way, outcome] += 1
            if outcome != "passed" and (way, outcome) != ("script", "refused"):
                print(f"{name}, as a {way}: {outcome}: {' '.join(why.split())[:260]}", flush=True)
    print(*(f"{way} {outcome}: {count}" for (way, outcome), count in sorted(counts.items())), sep="\n")
