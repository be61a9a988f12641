"""What a function may change by running, apart from its arguments: its modules' tensors and other attributes."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch


def module_of(function: Any) -> Any:
    return next((m for m in (function, getattr(function, "__self__", None)) if isinstance(m, torch.nn.Module)), None)


class Held(NamedTuple):
    """A tensor that is an attribute of a module."""

    owner: Any
    attribute: str
    tensor: Any
    path: str = ""
    is_persistent: bool = False
    """Whether it is in the `state_dict`. The others are mostly caches, which a port may keep in its own way."""

    @property
    def is_owed(self) -> bool:
        """Whether a port has to change it too. BatchNorm's counter matters only through the statistics."""
        return self.is_persistent and self.attribute != "num_batches_tracked"

    @property
    def now(self) -> Any:
        """A new tensor of the same shape stands for a change in place. One of another shape is a cache that grew."""
        new: Any = getattr(self.owner, self.attribute, None) if self.is_persistent else None
        is_replaced = new is not self.tensor and torch.is_tensor(new) and new.shape == self.tensor.shape
        return new if is_replaced else self.tensor

    def put_back(self) -> None:
        if self.now is not self.tensor:
            setattr(self.owner, self.attribute, self.tensor)


def held_by(function: Callable[..., Any]) -> list[Held]:
    """The tensors of its module, or else of the modules that its code names."""
    found: dict[int, Held] = {}
    roots = _modules_of(getattr(function, "__self__", function))
    for variable, root in roots.items():
        for prefix, module in root.named_modules(prefix=variable if len(roots) > 1 else ""):
            for name, x in (*module._parameters.items(), *module._buffers.items(), *vars(module).items()):
                if isinstance(x, torch.Tensor):
                    is_cache = name in vars(module) or name in module._non_persistent_buffers_set
                    found.setdefault(id(x), Held(module, name, x, f"{prefix}.{name}".lstrip("."), not is_cache))
    return list(found.values())


def _modules_of(function: Any) -> dict[str, Any]:
    named = {"": function}
    with contextlib.suppress(TypeError, ValueError):  # it is not written in Python, or a variable has no value yet
        variables = inspect.getclosurevars(function)
        named |= {**variables.globals, **variables.nonlocals}
    return {name: each for name, each in named.items() if isinstance(each, torch.nn.Module)}


@contextlib.contextmanager
def buffers_kept(function: Callable[..., Any]) -> Iterator[None]:
    """For a run that must leave a module's running statistics as they were."""
    module = module_of(function)
    before = [(buffer, buffer.clone()) for buffer in module.buffers()] if module is not None else []
    try:
        yield
    finally:
        for buffer, old in before:
            buffer.detach().copy_(old)


@contextlib.contextmanager
def deterministic() -> Iterator[None]:
    """PyTorch takes its deterministic algorithms where it has them, and fills what `empty` gives with NaN."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(mode or "warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)


class Moment:
    """The state of PyTorch's random generators, and what the attributes of a model's modules refer to."""

    def __init__(self, model: Any) -> None:
        self._model = model
        modules = model.modules() if model is not None else ()
        self._tables = [(table, dict(table)) for each in modules for table in (vars(each), each._buffers)]
        self._on_host = torch.get_rng_state()
        self._on_devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

    def _restore(self) -> None:
        for table, entries in self._tables:
            table.clear()
            table.update(entries)
        torch.set_rng_state(self._on_host)
        torch.cuda.set_rng_state_all(self._on_devices)

    @contextlib.contextmanager
    def revisited(self) -> Iterator[None]:
        """What runs inside starts from this moment, and leaves no mark."""
        now = Moment(self._model)
        self._restore()
        try:
            yield
        finally:
            now._restore()
