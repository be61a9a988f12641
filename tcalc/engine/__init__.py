"""From graph to values: lower, plan, and run region by region."""

from tcalc.engine.program import Program
from tcalc.engine.settings import ENGINES, JIT_MODES, Settings

__all__ = ["ENGINES", "JIT_MODES", "Program", "Settings"]
