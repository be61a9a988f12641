"""tcalc: NumPy syntax over your tensors, with gradients."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tcalc.api.checking import assert_correct, check, from_torch, locate, record, stress
    from tcalc.api.evaluation import compile, evaluate
    from tcalc.api.load_save import load, save
    from tcalc.api.reports import Report, assert_close, diff, explain, show, why
    from tcalc.errors import TcalcError

__version__ = "0.1.0"
__all__ = [
    "Report", "TcalcError", "assert_close", "assert_correct", "check", "compile", "diff", "evaluate", "explain",
    "from_torch", "load", "locate", "record", "save", "show", "stress", "why",
]  # fmt: skip
_HOMES = {
    "errors": "TcalcError",
    "api.evaluation": "compile evaluate",
    "api.load_save": "load save",
    "api.reports": "Report assert_close diff explain show why",
    "api.checking": "assert_correct check from_torch locate record stress",
}


def __getattr__(name: str) -> Any:
    # On first use, so that the command can set itself up before NumPy is imported.
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"tcalc.{module}"), name)
    raise AttributeError(f"module 'tcalc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
