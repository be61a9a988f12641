"""From syntax to the typed graph: names, expressions, calls, statements and loops."""

from tcalc.interpreter.evaluator import run_statements
from tcalc.interpreter.library import derivatives, loading
from tcalc.interpreter.scope import Scope
from tcalc.interpreter.state import Evaluated
from tcalc.interpreter.values import Value

__all__ = ["Evaluated", "Scope", "Value", "derivatives", "loading", "run_statements"]
