"""From syntax to the typed graph: names, calls, indexing and the step rule."""

from tcalc.interpreter import derivatives, loading
from tcalc.interpreter.evaluator import Evaluated, Interpreter
from tcalc.interpreter.scope import Scope
from tcalc.interpreter.values import Value

__all__ = ["Evaluated", "Interpreter", "Scope", "Value", "derivatives", "loading"]
