"""From syntax to the typed graph: names, calls, indexing and the step rule."""

from tcalc.interpreter import derivatives, loading
from tcalc.interpreter.evaluator import Interpreter, Step
from tcalc.interpreter.scope import Scope
from tcalc.interpreter.values import Value

__all__ = ["Interpreter", "Scope", "Step", "Value", "derivatives", "loading"]
