"""Truncating the graph behind old gradient steps, so that a thousand steps take no more memory than ten.

Nodes are immutable everywhere else. Here a node's past is replaced in place by its value, since names and other nodes
still point to it. No value changes, and operands keep lower serials than their users.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from tcalc.errors import TcalcError
from tcalc.graph.node import Node, ancestry, next_serial
from tcalc.ops import variables
from tcalc.ops.leaves import STORED, bare
from tcalc.ops.variables import DETACH, GRADIENT, VARIABLE, binding_of, handing_on
from tcalc.storage import ArrayStore, Store

REMEMBERED_STEPS = 8
"""The graph of an accumulator, such as momentum, is truncated after this many assignments."""
_LONG_HISTORY = 100


def _refuse(g: Node, node: Node, position: int) -> Node:
    name = node.params["name"]
    raise TcalcError(
        f"this gradient leads through {name} into earlier steps, which are not kept",
        hint=f"to hold {name} constant, write {name} = detach({name})",
    )


# Its further operands are the variables that the lost history depended on: a gradient for one of them must fail
# rather than miss a term.
_FORGOTTEN = handing_on("forgotten", adjoint=_refuse)


def is_step(node: Node) -> bool:
    return node.op is VARIABLE and node.args[0].op is DETACH


def may_hide_step(node: Node) -> bool:
    return (node.op is _FORGOTTEN and "past" not in node.params) or (node.op is DETACH and "step" in node.params)


def copy_into_memory(leaf: Node) -> None:
    store = leaf.params["store"]
    leaf.params = {**leaf.params, "store": ArrayStore(store.load()).standing_for(store)}


def release(
    replaced: Iterable[Node], known: Mapping[Node, Store], bound: Container[Node], counts: Counter[str]
) -> None:
    """Truncates the variables that no name holds any more. `counts` has how often each name was bound before."""
    for node in replaced:
        if node.op is VARIABLE and node in known:
            counts[node.params["name"]] += 1
            if is_step(node):
                _cut_step(node, known[node])
            elif counts[node.params["name"]] % REMEMBERED_STEPS == 0:
                _cut_accumulator(node, known[node], bound)


def forget(variable: Node, value: Store, bound: Container[Node]) -> None:
    """Drops all history of a variable that only records a value, such as a loss in a list."""
    past = ancestry(variable.args, lambda node: node not in bound and node.op is not DETACH)
    _forget(variable, [_leaf(variable, value), *(node for node in past if node in bound)])


def without_past(variable: Node, value: Node, sources: Sequence[Node]) -> Node:
    """A new variable like this one, whose history depended on the `sources`."""
    name = variable.params["name"]
    if is_step(variable):
        held = DETACH.node([value], value.shape, value.dtype, **variable.args[0].params)
    else:
        held = _FORGOTTEN.node([value, *sources], value.shape, value.dtype, name=name)
        held.exact = value.exact
    held.provenance = variable.provenance
    return VARIABLE.node([held], held.shape, held.dtype, **variable.params)


class Postponed:
    """The history of replayed passes. It is built from the graph of one, but only if something asks for it.

    `body` is that graph in order. `first` has, for each of its placeholders, the node that the first pass started from,
    and `results` starts with those that it hands on. The passes share one serial, in fractions.
    """

    def __init__(
        self,
        body: Sequence[Node],
        first: Mapping[Node, Node],
        results: Sequence[Node],
        counter: Node,
        numbers: range,
        read: Sequence[Node],
        most_nodes: int,
    ) -> None:
        self._body, self._first, self._results = {node: at for at, node in enumerate(body, 1)}, first, results
        self._counter, self._numbers, self._sources = counter, numbers, [*first.values(), *read]
        self._fits = len(body) * len(numbers) <= most_nodes
        self._start = next_serial()
        self._variables: dict[tuple[int, Node], Node] = {}

    def _serial(self, at: int, node: Node) -> float:
        return self._start + (at * len(self._body) + self._body[node]) / (len(self._numbers) * len(self._body) + 1)

    def variable(self, at: int, node: Node, value: Node) -> Node:
        """What a variable of the body was in one of the passes."""
        if (at, node) not in self._variables:
            held = _FORGOTTEN.node([value, *self._sources], node.shape, node.dtype, name=node.params["name"], past=self)
            held.exact, held.provenance = value.exact, node.provenance
            held = variables.detach(held) if is_step(node) else held
            new = self._variables[at, node] = VARIABLE.node([held], node.shape, node.dtype, **node.params)
            for part in ancestry([new], lambda part: part.serial > self._start):
                part.serial = min(part.serial, self._serial(at, node))
        return self._variables[at, node]

    def restore(self) -> bool:
        """Whether it did so now."""
        if not self._fits:
            return False
        self._fits, new = False, dict(self._first)
        for at, number in enumerate(self._numbers):
            new[self._counter] = counter = bare(number)
            counter.serial = -1
            for node in self._body:
                twin = self._variables.get((at, node)) or (_copy(node) if node.args else node)
                twin.args, new[node] = tuple([new.get(arg, arg) for arg in node.args]), twin
                twin.serial = self._serial(at, node) if node.args else -1
            new |= dict(zip(self._first, [new[node] for node in self._results], strict=False))
        return True


def _copy(node: Node) -> Node:
    twin = Node(node.op, (), node.shape, node.dtype, node.params, node.exact)
    twin.origin, twin.provenance = node.origin, node.provenance
    return twin


def whole_ancestry(roots: Iterable[Node], descend: Callable[[Node], bool] = lambda node: True) -> list[Node]:
    """`ancestry`, through replayed passes too."""
    roots = list(roots)
    order = ancestry(roots, descend)
    postponed = {node.params["past"] for node in order if node.op is _FORGOTTEN and "past" in node.params}
    return ancestry(roots, descend) if [past for past in postponed if past.restore()] else order


def _cut_step(variable: Node, value: Store) -> None:
    """No gradient passes through a step, so its value can replace the graph behind it."""
    (detached,) = variable.args
    detached.args = (_leaf(detached, value),)


def _cut_accumulator(variable: Node, value: Store, bound: Container[Node]) -> None:
    """Drops the history of a replaced variable, if it accumulates old steps or their gradients, or is a counter."""
    past = ancestry(variable.args, lambda node: node not in bound and node.op is not DETACH)
    targets = {binding_of(node.params["target"]) for node in past if node.op is GRADIENT}
    sources = [node for node in past if node in bound]
    is_count = not sources and len(past) > _LONG_HISTORY
    if not (is_count or any(is_step(node) and node not in bound for node in (*past, *targets))):
        return
    leaf = _leaf(variable, value)
    replaced = [node for node in past if node.op is VARIABLE and not node.params["parameter"] and node not in bound]
    # What the step rule looks for, and what shows that a value came from an earlier binding.
    marks = [variables.gradient_of(leaf, target) for target in targets if target in bound]
    marks += [variables.variable(leaf, name) for name in sorted({node.params["name"] for node in replaced})]
    for mark in marks:
        mark.serial = leaf.serial
    _forget(variable, [leaf, *sources, *marks])


def _forget(variable: Node, operands: list[Node]) -> None:
    forgotten = _FORGOTTEN.node(operands, variable.shape, variable.dtype, name=variable.params["name"])
    forgotten.serial = variable.serial
    variable.args = (forgotten,)


def _leaf(heir: Node, value: Store) -> Node:
    leaf = STORED.node((), heir.shape, heir.dtype, store=value)
    # Walks over the graph rely on operands being older than their users.
    leaf.serial = -1
    return leaf
