"""No gradient passes through a step. That is an optimiser's meaning for its data, but not for what steers it.

So a step marks its coefficients and its starting point, and a gradient for one of those that meets a step is an error.
"""

from __future__ import annotations

from tcalc.errors import TcalcError
from tcalc.graph.node import Node, ancestry, next_serial
from tcalc.ops import history
from tcalc.ops.variables import DETACH, GRADIENT, VARIABLE


def mark_steering(value: Node, old: Node) -> None:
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
