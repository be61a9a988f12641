"""tcalc: NumPy syntax over your tensors, with gradients."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tcalc.api.evaluation import TcalcError, compile, evaluate

__version__ = "0.1.0"
__all__ = ["TcalcError", "compile", "evaluate"]


def __getattr__(name: str) -> Any:
    # On first use, so that the command can set itself up before NumPy is imported.
    if name not in __all__:
        raise AttributeError(f"module 'tcalc' has no attribute {name!r}")
    from tcalc.api import evaluation

    return getattr(evaluation, name)
