"""What a statement gives to plot, labelled with its source."""

from __future__ import annotations

from tcalc.display.plots.charts import require_plottable
from tcalc.errors import TcalcError
from tcalc.graph.node import Node
from tcalc.interpreter import Evaluated
from tcalc.interpreter.values import as_tensor


def title_of(statement: Evaluated) -> str:
    return " ".join(statement.span.text.split())


def subjects_of(statement: Evaluated) -> tuple[str, list[str], list[Node]]:
    """The title, and the label and the node of each tensor."""
    title = title_of(statement)
    values = statement.value if isinstance(statement.value, tuple) else (statement.value,)
    if isinstance(statement.value, dict):
        values, labels = tuple(statement.value.values()), list(map(str, statement.value))
        title = f"{', '.join(labels[1:])} by {labels[0]}" if labels[1:] else "".join(labels)
    elif statement.syntax.kind == "tuple" and len(statement.children) == len(values):
        labels = [title_of(child) for child in statement.children]
    else:
        labels = [f"{title}[{position}]" for position in range(len(values))]
    try:
        nodes = [as_tensor(value) for value in values]
        require_plottable([node.shape for node in nodes])
    except TcalcError as error:
        error.locate(statement.span)
        raise
    return title, labels, nodes
