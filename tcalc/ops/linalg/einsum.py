"""Einstein summation, as a sequence of diagonals, sums and matrix products."""

from __future__ import annotations

import itertools
import math
import re
import string
from collections import Counter
from typing import Any, NamedTuple

from tcalc.dtypes import MAX_RANK, numeric, promote
from tcalc.errors import LimitError, ShapeError, plural, shorten
from tcalc.graph.node import Node
from tcalc.ops.linalg.products import family, summed
from tcalc.ops.pointwise.elementwise import cast, same
from tcalc.ops.registry import Context
from tcalc.ops.shape.triangles import diagonal
from tcalc.ops.shape.views import broadcast_to, reshape, transpose

Value = Any
"""Any argument of the language. `optimize` is taken so that pasted NumPy works, and changes nothing."""

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_MOST_OPERANDS = 64


class _Factor(NamedTuple):
    """A tensor with a label for each axis: a letter, or for an axis under `...` its place from the end, as `-1`."""

    node: Node
    labels: list[str]

    def arranged(self, *groups: list[str]) -> Node:
        """With one axis for each group of labels."""
        lengths = dict(zip(self.labels, self.node.shape, strict=True))
        ordered = transpose(self.node, tuple(self.labels.index(label) for group in groups for label in group))
        return reshape(ordered, tuple(math.prod(lengths[label] for label in group) for group in groups))

    def keeping(self, needed: set[str]) -> _Factor:
        """Summed over every other label."""
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        return _Factor(summed(self.node, axes), [label for label in self.labels if label in needed]) if axes else self


@family.function(
    "Sums of products, written with a letter for each axis. The cheapest pair of operands is multiplied first.",
    example='einsum("ij,j->i", [[1, 2], [3, 4]], [1, 10])',
)
def einsum(context: Context, subscripts: Node | str, *operands: Node, optimize: Value = True) -> Node:
    if isinstance(subscripts, Node):
        subscripts, operands = _from_sublists(context, subscripts, *operands)
    if len(operands) > _MOST_OPERANDS:
        raise LimitError(f"einsum takes at most {_MOST_OPERANDS} operands")
    inputs, output = _parse(subscripts.replace(" ", ""), operands)
    lengths = _lengths(inputs, operands)
    dtype = same(promote(*(operand.dtype for operand in operands)))
    factors = [_factor(cast(node, dtype.wide), labels, lengths) for node, labels in zip(operands, inputs, strict=True)]
    factors = [factor.keeping(_needed(output, factors, at)) for at, factor in enumerate(factors)]
    while len(factors) > 1:
        first, second = _cheapest_pair(factors, output, lengths)
        factors[first] = _contract(factors[first], factors[second], _needed(output, factors, first, second), lengths)
        del factors[second]
    return cast(factors[0].arranged(*([label] for label in output)), dtype)


def _from_sublists(context: Context, *given: Node) -> tuple[str, tuple[Node, ...]]:
    """NumPy's other form: after each operand a list of numbers for its axes, and perhaps a last for the result."""

    def letters(position: int) -> str:
        labels = given[position]
        numbers = numeric(context.force(labels)).tolist() if labels.ndim == 1 and labels.size <= MAX_RANK else [-1]
        if not position or not all(number in range(len(_LETTERS)) for number in numbers):
            message = f"einsum takes subscripts first, or after each operand a list of numbers below {len(_LETTERS)}"
            raise ShapeError(message, operands=[position], hint='write einsum("ij,jk->ik", a, b)')
        return "".join(_LETTERS[int(number)] for number in numbers)

    result = f"->{letters(len(given) - 1)}" if len(given) % 2 else ""
    return ",".join(map(letters, range(1, len(given), 2))) + result, given[:-1:2]


def _parse(subscripts: str, operands: tuple[Node, ...]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and of the result."""
    left, arrow, right = subscripts.partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        message = f"the subscripts are for {len(terms)} {plural('operand', len(terms))}, and einsum got {len(operands)}"
        raise ShapeError(message, operands=[0])
    inputs = []
    for position, (term, operand) in enumerate(zip(terms, operands, strict=True), 1):
        inputs.append(_labels(term, operand.ndim - len(term.replace("...", ""))))
        if len(inputs[-1]) != operand.ndim:
            raise ShapeError(
                f'the subscripts "{shorten(term)}" do not fit shape {operand.shape}', operands=(0, position)
            )
    counts = Counter(itertools.chain(*inputs))
    unnamed = sum(not label.isalpha() for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    if unnamed and "..." not in right:
        raise ShapeError("the result leaves out the axes that ... stands for", operands=[0], hint="add ... after ->")
    output = _labels(right, unnamed)
    for label in output:
        if label not in counts or output.count(label) > 1:
            problem = "is repeated" if label in counts else "is in no operand"
            raise ShapeError(f"the subscript {label} of the result {problem}", operands=[0])
    return inputs, output


def _labels(term: str, unnamed: int) -> list[str]:
    if not (match := _TERM.fullmatch(term)):
        hint = 'write letters and at most one ... for each operand, as in "...ij,jk->...ik"'
        raise ShapeError(f'"{shorten(term)}" is not a list of subscripts', operands=[0], hint=hint)
    return [*match[1], *(map(str, range(-unnamed, 0)) if match[2] else ()), *match[3]]


def _lengths(inputs: list[list[str]], operands: tuple[Node, ...]) -> dict[str, int]:
    """A length of 1 broadcasts between operands, though not within one."""
    lengths: dict[str, int] = {}
    owners: dict[str, int] = {}
    for position, (labels, operand) in enumerate(zip(inputs, operands, strict=True), 1):
        for label, length in zip(labels, operand.shape, strict=True):
            known, own = lengths.get(label, 1), operand.shape[labels.index(label)]
            if own != length or (known != length and 1 not in (known, length)):
                subject = f"the subscript {label}" if label.isalpha() else "an axis under ..."
                other, owner = (own, position) if own != length else (known, owners[label])
                raise ShapeError(
                    f"{subject} has length {other} in one place and {length} in another", operands=(owner, position)
                )
            if known == 1:
                lengths[label], owners[label] = length, position
    return lengths


def _factor(node: Node, labels: list[str], lengths: dict[str, int]) -> _Factor:
    """With each label once, at its full length."""
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        first = labels.index(repeated)
        second = labels.index(repeated, first + 1)
        node = diagonal(node, 0, first, second)
        labels = [label for axis, label in enumerate(labels) if axis not in (first, second)] + [repeated]
    return _Factor(broadcast_to(node, tuple(lengths[label] for label in labels)), labels)


def _needed(output: list[str], factors: list[_Factor], *left_out: int) -> set[str]:
    return set(output).union(*(factor.labels for at, factor in enumerate(factors) if at not in left_out))


def _cheapest_pair(factors: list[_Factor], output: list[str], lengths: dict[str, int]) -> tuple[int, int]:
    """The pair whose product frees the most memory, and among those the one that takes the least work."""
    counts = Counter(itertools.chain(output, *(factor.labels for factor in factors)))

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        a, b = (factors[at] for at in pair)
        own = Counter(a.labels + b.labels)
        size = math.prod(lengths[label] for label in own if counts[label] > own[label])
        return size - a.node.size - b.node.size, math.prod(lengths[label] for label in own)

    return min(itertools.combinations(range(len(factors)), 2), key=cost)


def _contract(a: _Factor, b: _Factor, needed: set[str], lengths: dict[str, int]) -> _Factor:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not inner or not (rows or columns):
        # With no matrix in it, elementwise work fuses with its neighbours and sums in a wide accumulator.
        labels = a.labels + columns
        left, right = (f.arranged(*([label] if label in f.labels else [] for label in labels)) for f in (a, b))
        return _Factor(left * right, labels).keeping(needed)
    stack = [[label] for label in batch]
    product = a.arranged(*stack, rows, inner) @ b.arranged(*stack, inner, columns)
    labels = batch + rows + columns
    return _Factor(reshape(product, tuple(lengths[label] for label in labels)), labels)
