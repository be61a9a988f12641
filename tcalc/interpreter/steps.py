"""A gradient step starts a fresh variable, so no gradient passes through it.

That is an optimiser's meaning for its data, but not for what steers it. So a step marks its coefficients and its
starting point, and a gradient for one of those that meets a step is an error.
"""

from __future__ import annotations

from tcalc.errors import TcalcError
from tcalc.graph.node import Node, ancestry, next_serial
from tcalc.interpreter.values import Value, as_tensor
from tcalc.libraries.mutable import Mutable
from tcalc.libraries.state import Libraries
from tcalc.ops import history
from tcalc.ops.sparse.tensor import Sparse
from tcalc.ops.variables import DETACH, GRADIENT, VARIABLE, stepped, variable


def afresh_if_step(value: Value, old: Value, libraries: Libraries, *, is_item: bool = False) -> Value:
    """The very value, if it is no step. The items of a list, tuple or dict each step from the one that they replace."""
    if isinstance(value, Sparse) and isinstance(old, Sparse):
        return value.holding(stepped(value.values)) if takes_step(value.values, old.values, libraries) else value
    if isinstance(value, Node | Mutable) and isinstance(old, Node | Mutable):
        if not takes_step(node := as_tensor(value), as_tensor(old), libraries):
            return value
        if isinstance(value, Mutable):
            value.hold(stepped(node))
            return value
        return variable(stepped(node), "step", parameter=True) if is_item else stepped(node)
    if not is_item and isinstance(value, dict) and isinstance(old, dict):
        value.update({key: afresh_if_step(x, old.get(key), libraries, is_item=True) for key, x in value.items()})
    elif not is_item and isinstance(value, list | tuple) and isinstance(old, list | tuple) and len(value) == len(old):
        items = [afresh_if_step(x, before, libraries, is_item=True) for x, before in zip(value, old, strict=True)]
        if isinstance(value, tuple):
            return getattr(type(value), "_make", tuple)(items)
        value[:] = items
    return value


def takes_step(value: Node, old: Node, libraries: Libraries) -> bool:
    """Whether `value` uses a gradient with respect to `old`. Such a gradient is younger than `old`."""
    younger = ancestry([value], lambda node: node.serial > old.serial and node.op is not DETACH)
    if not any(node.op is GRADIENT and _stands_for(node.params["target"], old) for node in younger):
        return False
    _mark_steering(value, old)
    libraries.steps += 1
    return True


def _stands_for(target: Node, old: Node) -> bool:
    """A parameter stands for the name that was passed, so that a step can be wrapped in a function."""
    while target is not old and target.params["parameter"] and target.args[0].op is VARIABLE:
        target = target.args[0]
    return target is old


def _mark_steering(value: Node, old: Node) -> None:
    """For the step from the variable `old` to `value`."""
    first = next_serial()
    outside = ancestry([value], lambda node: node.op not in (DETACH, GRADIENT) and not node.steers_since)
    unmarked = [node for node in (*outside, old) if node.op is VARIABLE and not node.steers_since]
    named = ancestry([value], lambda node: node.op not in (DETACH, GRADIENT, VARIABLE))
    certain = {alias for node in [old, *(x for x in named if x.size == 1)] for alias in _aliases(node)}
    data: set[Node] = set()
    if doubtful := [node for node in unmarked if node not in certain]:
        # What the loss reads is data, though a starting point or a rate was worked out from it.
        oldest = min(node.serial for node in doubtful)
        gradients = [node for node in outside if node.op is GRADIENT]
        data.update(ancestry(gradients, lambda x: x.serial > oldest and x.op is not DETACH and x not in certain))
    for node in unmarked:
        if node in certain or node not in data:
            node.steers_since = first


def _aliases(node: Node) -> list[Node]:
    found = []
    while node.op is VARIABLE:
        found.append(node)
        node = node.args[0]
    return found


def refuse_partial(e: Node, target: Node) -> None:
    if not (since := target.steers_since):
        return
    younger = ancestry([e], lambda node: node.serial > since and node.op is not DETACH)
    if any(node.serial > since and history.may_hide_step(node) for node in younger):
        name = target.params["name"]
        raise TcalcError(
            f"this gradient would have to pass through a step, of which {name} is a coefficient or the starting point",
            operands=(0, 1),
            hint="to differentiate through a step, assign it to another name, as in w1 = w - lr*grad(loss, w); "
            "to hold its result constant, write w = detach(w)",
        )
