"""PyTorch's functions that differ from NumPy's, or that NumPy lacks. Importing this enters them in `prefixed.TABLE`."""

from tcalc.interpreter.library.pytorch_functions import (
    arithmetic,
    creation,
    layers,
    losses,
    reductions,
    resampling,
    selection,
    shapes,
)

__all__ = ["arithmetic", "creation", "layers", "losses", "reductions", "resampling", "selection", "shapes"]
