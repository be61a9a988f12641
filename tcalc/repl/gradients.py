"""The command :grad."""

from __future__ import annotations

from tcalc.display.columns import Beside, Lines
from tcalc.display.pretty import Pretty, is_shown_whole
from tcalc.errors import Span, TcalcError
from tcalc.graph import Node, ancestry
from tcalc.interpreter.derivatives import gradients_for
from tcalc.interpreter.values import as_tensor
from tcalc.ops.broadcasting import padded
from tcalc.ops.elementwise import Elementwise
from tcalc.ops.kinds import View
from tcalc.ops.shape import BROADCAST
from tcalc.ops.variables import DETACH, VARIABLE
from tcalc.repl.turn import Turn
from tcalc.repl.values import can_stay_lazy, keep
from tcalc.session import Session


def grad(turn: Turn, argument: Span) -> None:
    answer = turn.session.scope.answer()
    session, steps = turn.try_out(argument)
    out = as_tensor(steps[-1].value)
    past = ancestry([out], lambda node: node.op is not DETACH)
    named = [node for node in past[:-1] if node.op is VARIABLE and not node.params["parameter"]]
    bound = {node for node in (answer, *session.scope.names.values()) if isinstance(node, Node)}
    variables = sorted(bound.intersection(named), key=lambda node: node.serial)
    gradients, remarks = _gradients(session, out, variables)
    if (
        stale := {node.params["name"] for node in named}
        - {node.params["name"] for node in (*variables, *past[-1:]) if node.op is VARIABLE}
        - {"ans"}
    ):
        remarks.append(f"it was computed from an earlier {' and '.join(sorted(stale))}, since replaced")
    elif not variables:
        remarks.append("it depends on no variable: give an input a name, as in x = 3, and use that")

    keep(session, [node for node in (out, *gradients.values()) if not can_stay_lazy(session, node)])
    title = out.params["name"] if out.op is VARIABLE else " ".join(steps[-1].span.text.split())
    views = [
        turn.view(
            session,
            title if turn.screen.pretty else "out",
            out,
            "gradients are of its sum" * (out.size > 1 and bool(gradients)),
        )
    ]
    turn.say(views[0])
    pairs: list[tuple[Lines | None, Lines]] = []
    for variable, gradient in gradients.items():
        name = variable.params["name"]
        views.append(view := turn.view(session, f"grad_{name}", gradient, _summed(variable, past)))
        if isinstance(view, Pretty):
            own = turn.view(session, name, variable) if is_shown_whole(variable.shape) else None
            pairs.append((own if isinstance(own, Pretty) else None, view))
        else:
            turn.say(view)
    if pairs:
        turn.say(Beside(pairs))
    for remark in remarks:
        turn.note(remark)
    if any(view.has_nan for view in views):
        turn.blame(session, {"the value": out, **{f"grad_{x.params['name']}": g for x, g in gradients.items()}})


def _gradients(session: Session, out: Node, variables: list[Node]) -> tuple[dict[Node, Node], list[str]]:
    """The gradients that exist, and why the others do not."""
    gradients, remarks = {}, []
    for variable in variables:
        try:
            (gradients[variable],) = gradients_for(session, out, [variable])
        except TcalcError as error:
            name = variable.params["name"]
            is_exact = not variable.dtype.is_inexact
            remarks.append(
                f"{name} is {variable.dtype}, so it has no gradient" if is_exact else f"{name}: {error.message}"
            )
    return gradients, remarks


def _summed(variable: Node, past: list[Node]) -> str:
    """The axes along which the variable was repeated, itself or after steps that keep its size."""
    alike = {variable}
    found: dict[str, None] = {}
    for node in past:
        for operand in alike.intersection(node.args):
            if node.size == operand.size and (node.op.local or isinstance(node.op, View)):
                alike.add(node)
            elif isinstance(node.op, Elementwise) or node.op is BROADCAST:
                lengths = zip(padded(operand.shape, node.ndim), node.shape, strict=True)
                axes = [str(axis) for axis, (own, whole) in enumerate(lengths) if own != whole]
                found[f"{'axis' if len(axes) == 1 else 'axes'} {', '.join(axes)} of {node.shape}"] = None
    return f"summed over {' and '.join(list(found)[:2])}{' and more' * (len(found) > 2)}" if found else ""
