"""Running a PyTorch function while writing down a line of tcalc for each ATen operator that it calls.

The function runs on its real tensors, so it takes the branches that these inputs take. Autograd is bypassed, which
lets composite operators such as `linear` arrive whole. One that the table lacks is decomposed by PyTorch.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from tcalc.api.checking.runs import is_tensor
from tcalc.api.devices import is_instance
from tcalc.api.parameters import parameter_names
from tcalc.api.pytorch.aliases import Values
from tcalc.api.pytorch.listing import Place
from tcalc.api.pytorch.operators import arguments_of, rule_for, updates_of
from tcalc.api.sessions import warn
from tcalc.errors import DTypeError, TcalcError

aten = torch.ops.aten
_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
# Operators that compute no tensor, and read no element that a result depends on.
_QUERIES = ("sym_", "is_", "_assert", "_has_", "_linalg_check", "_use_", "_fused_sdp_choice")
_RECURRENT = (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)
# PyTorch's tag for randomness is also on dropout and attention, whose results must be computed.
_SAMPLERS = re.compile(
    r"(rand\w*|bernoulli|normal|log_normal|uniform|exponential|cauchy|geometric|multinomial|poisson)_?"
)


class Traced(NamedTuple):
    source: str
    inputs: dict[str, Any]
    arguments: list[str]
    """The name of each tensor among the arguments."""
    paths: dict[str, str]
    """For the name of a module's parameter, its dotted path."""
    keys: list[Any]
    """Those of a result that is a mapping."""
    returned: list[str]
    """A name for each tensor in the result."""
    changed: list[str]
    """The arguments that were changed in place. Their last values follow the result's, if they were asked for."""
    returns_inputs: list[str]
    """Where the result is nothing but some of those: which they are."""


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def as_torch(given: Any) -> Any:
    """Another library's array as a copy."""
    if not is_tensor(given) or torch.is_tensor(given):
        return given
    array = np.array(given.get() if is_instance(given, "cupy", "ndarray") else given)
    if array.dtype.type.__module__ != "ml_dtypes":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def module_of(function: Any) -> Any:
    return next((m for m in (function, getattr(function, "__self__", None)) if isinstance(m, torch.nn.Module)), None)


def trace(
    function: Callable[..., Any], inputs: Sequence[Any], keywords: Mapping[str, Any], *, with_changes: bool = False
) -> Traced:
    if not callable(function):
        raise DTypeError(f"a reference is a program, a function or a module, not {type(function).__name__}")
    try:
        with torch._C._AutoDispatchBelowAutograd():
            return _trace(function, inputs, keywords, with_changes)
    except RuntimeError as error:
        if "does not require grad" not in str(error):
            raise
    return _trace(function, inputs, keywords, with_changes)  # it takes gradients itself


def _trace(
    function: Callable[..., Any], inputs: Sequence[Any], keywords: Mapping[str, Any], with_changes: bool
) -> Traced:
    # Each argument becomes an object of its own, so that one tensor given twice is two variables.
    args, kwargs = tree_map_only(torch.Tensor, _twin, tree_map(as_torch, (tuple(inputs), dict(keywords))))
    values, arguments = Values(), {}
    for name, given in (*zip(parameter_names(function, len(args)), args, strict=True), *kwargs.items()):
        for at, tensor in enumerate(tensors_in(given)):
            arguments[values.bind(tensor, name if tensor is given else f"{name}_{at}")] = tensor
    paths = {}
    if (module := module_of(function)) is not None:
        for path, tensor in (*module.named_parameters(), *module.named_buffers()):
            paths[values.declare(tensor, path)] = path
    tracer = _Tracer(values)
    try:
        with torch.enable_grad(), _Escapes(values), tracer:
            output = function(*args, **kwargs)
        changed = {name: x for name, x in arguments.items() if with_changes and values.has_changed(x)}
        values.is_differentiated = True
        results = [values.operand(tensor).name for tensor in (*tensors_in(output), *changed.values())]
    except TcalcError as error:
        error.hint = error.hint or (f"it is called at {tracer.place}" if tracer.place else "")
        raise error.with_traceback(None) from None
    finally:
        values.restore()
    if not results:
        raise DTypeError(f"the reference must give PyTorch tensors, and gave {type(output).__name__}")
    source, bound = values.program(results, list(arguments))
    for note in dict.fromkeys(values.notes):
        warn(note)
    keys = list(output) if isinstance(output, Mapping) else []
    paths = {name: path for name, path in paths.items() if name in bound}
    same = [name for tensor in tensors_in(output) for name, argument in changed.items() if tensor is argument]
    returned = _names_of(output)
    return Traced(
        source, bound, list(arguments), paths, keys, returned, list(changed), same * (len(same) == len(returned))
    )


def _names_of(output: Any) -> list[str]:
    if isinstance(output, Mapping):
        return [
            f"{key}" if x is part else f"{key}.{at}"
            for key, part in output.items()
            for at, x in enumerate(tensors_in(part))
        ]
    count = len(tensors_in(output))
    return ["out"] if count == 1 else [f"out_{at}" for at in range(count)]


def _as_lstm_gives(results: Any, args: Any) -> Any:
    """In some versions, PyTorch's decomposition leaves one axis too many on the last states."""
    first = next(arg for arg in args if isinstance(arg, tuple | list))
    states = (x if x.shape == like.shape else x.reshape(like.shape) for x, like in zip(results[1:], first, strict=True))
    return results[0], *states


def _twin(tensor: Any) -> Any:
    return tensor.detach().requires_grad_(tensor.requires_grad)


def _user_frames() -> Iterator[Any]:
    frame: Any = sys._getframe()
    while frame and frame.f_code is not _trace.__code__:
        yield frame
        frame = frame.f_back


def _place() -> Place | None:
    frame = next((frame for frame in _user_frames() if not frame.f_code.co_filename.startswith(_LIBRARIES)), None)
    return frame and Place(frame.f_code.co_filename, frame.f_lineno)


class _Tracer(TorchDispatchMode):
    def __init__(self, values: Values) -> None:
        super().__init__()
        self._values = values
        self._callers: list[Any] = []
        """The operators that are being decomposed, outermost first."""
        self.place: Place | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first call imports Dynamo, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._callers:
            self.place = self._values.place = _place()
            self._values.is_differentiated = torch.is_grad_enabled() or self._is_in_custom_function()
        is_query = func.overloadpacket.__name__.startswith(_QUERIES) and func is not aten.is_nonzero.default
        if is_query or func.namespace == "profiler":
            return func(*args, **kwargs)
        self._callers.append(func)
        try:
            return self._run(func, args, kwargs)
        finally:
            self._callers.pop()

    def _is_in_custom_function(self) -> bool:
        if inside := any(frame.f_code.co_qualname == "Function.apply" for frame in _user_frames()):
            self._values.notes.append(
                "the reference has an autograd.Function, whose gradients are taken from its forward, not its backward"
            )
        return inside

    def _run(self, func: Any, args: Any, kwargs: Any) -> Any:
        values = self._values
        if func.overloadpacket is aten.lift_fresh:
            return values.literal(func(*args, **kwargs))
        if func.overloadpacket in (aten._local_scalar_dense, aten.equal, aten.allclose):
            values.note_reading(tensors_in(args))
            return func(*args, **kwargs)
        if (rule := rule_for(func)) and (results := self._by_rule(rule, func, args, kwargs)) is not NotImplemented:
            return results
        # PyTorch's own recurrent layers work in place, or in one opaque operator.
        if func.overloadpacket not in _RECURRENT and func._can_decompose():
            with self:
                return func.decompose(*args, **kwargs)
        if _SAMPLERS.fullmatch(func.overloadpacket.__name__):
            return values.drawn(func, args, kwargs)
        if func._schema.is_mutable and (results := self._in_place(func, args, kwargs)) is not NotImplemented:
            return results
        decompose = decomposition_table.get(func) or getattr(func, "impl_aten", None)
        if decompose and self._callers.count(func) == 1:
            with self, torch.backends.mkldnn.flags(False, None, None, None):
                if (results := decompose(*args, **kwargs)) is not NotImplemented:
                    return _as_lstm_gives(results, args) if func.overloadpacket is aten.lstm else results
        called = "" if self._callers[0] is func else f", which {self._callers[0].overloadpacket} needs"
        raise TcalcError(f"tcalc has no counterpart of PyTorch's operator {func.overloadpacket}{called}")

    def _by_rule(self, rule: Callable[..., Any], func: Any, args: Any, kwargs: Any) -> Any:
        values = self._values
        operands = arguments_of(func, *tree_map_only(torch.Tensor, values.operand, (args, kwargs)))
        if (expressions := rule(*operands)) is NotImplemented:
            return NotImplemented
        updates = [(args[at], text) for at, text in updates_of(rule, operands).items()]
        for tensor, _ in updates:
            values.before_change(tensor)
        results = func(*args, **kwargs)
        values.define(func, results, expressions, args, lambda x: rule(x, *operands[1:]))
        for tensor, text in updates:
            values.update(tensor, text)
        return results

    def _in_place(self, func: Any, args: Any, kwargs: Any) -> Any:
        """As the functional operator of the same name, and a copy."""
        name = func.overloadpacket.__name__
        outs = [argument.name for argument in func._schema.arguments if argument.is_out]
        targets = [kwargs[out] for out in outs] or [args[0]]
        functional = getattr(aten, name if outs else name.removesuffix("_"), None)
        if functional is None or not (outs or name.endswith("_")) or func.namespace != "aten":
            return NotImplemented
        if torch.Tag.inplace_view in func.tags:
            return self._reshaped_in_place(func, functional, args, kwargs)
        with self:
            results = functional(*args, **{key: value for key, value in kwargs.items() if key not in outs})
        for target, result in zip(tensors_in(targets), tensors_in(results), strict=True):
            if outs and target.shape != result.shape:
                self._values.forget(target.resize_(result.shape))
            self._values.overwrite(target, result, name)
        return None if not func._schema.returns else targets[0] if len(targets) == 1 else tuple(targets)

    def _reshaped_in_place(self, func: Any, functional: Any, args: Any, kwargs: Any) -> Any:
        before = self._values.stand_in(args[0])
        with self:
            after = functional(before, *args[1:], **kwargs)
        return self._values.become(func(*args, **kwargs), after)


class _Escapes(TorchFunctionMode):
    """Watches the ways in which values leave PyTorch. With a mode active, modules also keep off their fused paths."""

    def __init__(self, values: Values) -> None:
        super().__init__()
        self._values = values

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("numpy", "__array__", "__dlpack__") and self._values.is_from_inputs(args[0]):
            hint = f"it does so at {_place()}; keep to PyTorch, or give the reference as a tcalc program"
            raise TcalcError("the reference hands a tensor to another library, which cannot be traced", hint=hint)
        if name in ("tolist", "data_ptr"):
            self._values.place = _place()
            self._values.note_reading(args[:1])
        return func(*args, **(kwargs or {}))
