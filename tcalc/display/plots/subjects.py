"""What a statement gives to plot, labelled with its source."""

from __future__ import annotations

from tcalc.display.plots.charts import require_plottable
from tcalc.errors import TcalcError
from tcalc.graph.node import Node
from tcalc.interpreter import Evaluated
from tcalc.interpreter.values import as_tensor


def source_of(step: Evaluated) -> str:
    return " ".join(step.span.text.split())


def subjects_of(step: Evaluated) -> tuple[str, list[str], list[Node]]:
    """The title, and the label and the node of each tensor."""
    title = source_of(step)
    values = step.value if isinstance(step.value, tuple) else (step.value,)
    if step.syntax.kind == "tuple" and len(step.children) == len(values):
        labels = [source_of(child) for child in step.children]
    else:
        labels = [f"{title}[{position}]" for position in range(len(values))]
    try:
        nodes = [as_tensor(value) for value in values]
        require_plottable([node.shape for node in nodes])
    except TcalcError as error:
        error.locate(step.span)
        raise
    return title, labels, nodes
