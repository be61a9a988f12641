"""PyTorch's functions that differ from NumPy's, or that NumPy lacks, as a few lines over the language's own."""

from tcalc.interpreter.library.pytorch_functions import arithmetic, creation, layers, reductions, selection, shapes
from tcalc.interpreter.library.pytorch_functions.registry import TABLE

__all__ = ["TABLE", "arithmetic", "creation", "layers", "reductions", "selection", "shapes"]
