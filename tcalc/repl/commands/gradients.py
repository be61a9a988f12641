"""The command :grad."""

from __future__ import annotations

from tcalc.display.side_by_side import Beside, Block
from tcalc.display.tensors.pretty import Pretty, is_shown_whole
from tcalc.errors import Span, TcalcError
from tcalc.graph.broadcasting import padded
from tcalc.graph.kinds import View
from tcalc.graph.node import Node, ancestry
from tcalc.interpreter.library.sparse import gradients
from tcalc.interpreter.values import dense_or_sparse, nodes_in
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.shape.views import BROADCAST
from tcalc.ops.sparse.tensor import Sparse, elements_of
from tcalc.ops.variables import DETACH, VARIABLE
from tcalc.repl.transaction import Transaction
from tcalc.session import Result, Session


def grad(transaction: Transaction, argument: Span) -> None:
    answer = transaction.session.scope.answer()
    session, statements = transaction.try_out(argument)
    out = dense_or_sparse(statements[-1].value)
    *past, root = ancestry([elements_of(out)], lambda node: node.op is not DETACH)
    named = [node for node in past if node.op is VARIABLE and not node.params["parameter"]]
    values = (answer, *session.scope.names.values())
    bound = {elements_of(value): value for value in values if isinstance(value, Node | Sparse)}
    variables = {node.params["name"]: bound[node] for node in sorted(named, key=lambda n: n.serial) if node in bound}
    found, notes = _gradients(session, out, variables)
    title = root.params["name"] if root.op is VARIABLE else " ".join(statements[-1].span.text.split())
    if stale := {node.params["name"] for node in named} - {*variables, title, "ans"}:
        notes.append(f"this was computed from an earlier {' and '.join(sorted(stale))}, since replaced")
    elif not variables:
        notes.append("this depends on no variable: give an input a name, as in x = 3, and use that")

    # After `grad_x = ...`, that name would stand for two results.
    title = title if transaction.screen.pretty and title not in [f"grad_{name}" for name in found] else "out"
    results = {title: out, **{f"grad_{name}": gradient for name, gradient in found.items()}}
    session.keep(nodes_in(results.values()))
    remarks = ["gradients are of its sum" if found and root.size > 1 else ""]
    remarks += [_summed(elements_of(variables[name]), [*past, root]) for name in found]
    views = [transaction.view(session, *item, remark) for item, remark in zip(results.items(), remarks, strict=True)]
    transaction.say(views[0])
    pairs: list[tuple[Block | None, Block]] = []
    for name, view in zip(found, views[1:], strict=True):
        if isinstance(view, Pretty):
            own = transaction.view(session, name, variables[name]) if is_shown_whole(variables[name].shape) else None
            pairs.append((own if isinstance(own, Pretty) else None, view))
        else:
            transaction.say(view)
    if pairs:
        transaction.say(Beside(pairs))
    for note in notes:
        transaction.note(note)
    if any(view.has_nan for view in views):
        transaction.blame(session, results)


def _gradients(session: Session, out: Result, variables: dict[str, Result]) -> tuple[dict[str, Result], list[str]]:
    """The gradients that exist, and why the others do not."""
    found, notes = {}, []
    for name, variable in variables.items():
        if not variable.dtype.is_inexact:
            notes.append(f"{name} is {variable.dtype}, so it has no gradient")
            continue
        try:
            (found[name],) = gradients(session, out, [variable], None)
        except TcalcError as error:
            notes.append(f"{name}: {error.message}")
    return found, notes


def _summed(variable: Node, past: list[Node]) -> str:
    """The axes along which the variable was repeated, itself or after ops that keep its size."""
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
