"""An ATen operator as a call of one of PyTorch's functions in tcalc's table. Most go by their own name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import torch

from tcalc.interpreter.library.modules import of_pytorch
from tcalc.interpreter.values import Builtin
from tcalc.libraries import pytorch
from tcalc.libraries.pytorch.registry import whole_path
from tcalc.libraries.table import name_pairs

SUBSCRIPT, ASSIGNMENT = "[]", "[]="
_RENAMED = name_pairs(
    """_unsafe_view=x.view _reshape_alias=x.view unsafe_split=split unsafe_chunk=chunk copy=fill zero=zeros_like
    unsafe_split_with_sizes=split_with_sizes _softmax=softmax _log_softmax=log_softmax log_sigmoid=F.logsigmoid
    cross_entropy_loss=F.cross_entropy nll_loss_nd=F.nll_loss nll_loss2d=F.nll_loss constant_pad_nd=F.pad _conj=conj
    _neg_view=neg empty_strided=empty empty_permuted=empty new_empty_strided=x.new_empty _cdist_forward=cdist
    __lshift__=bitwise_left_shift __rshift__=bitwise_right_shift _embedding_bag=embedding_bag im2col=F.unfold
    _embedding_bag_forward_only=embedding_bag _adaptive_avg_pool2d=F.adaptive_avg_pool2d _pdist_forward=pdist
    _adaptive_avg_pool3d=F.adaptive_avg_pool3d _native_batch_norm_legit=native_batch_norm
    to= type_as= atleast_1d= atleast_2d="""
)
"""Those with no other name are left to PyTorch, which takes them apart."""
_SYNONYMS = name_pairs("self=input indices=input train=training")
_WITHOUT_EFFECT = {
    *pytorch.WITHOUT_EFFECT,
    "cudnn_enable",
    "cudnn_enabled",
    "implicit",
    "path",
    "sparse",
    "sparse_grad",
}
_WITHOUT_EFFECT |= {"physical_layout", "compute_mode", "assume_unique", "driver"}
_REDUCTIONS = ("none", "mean", "sum")


class Call(NamedTuple):
    path: str
    """Of a function or a method, or `SUBSCRIPT` or `ASSIGNMENT`."""
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = {}

    @property
    def callee(self) -> Builtin | None:
        return None if self.path in (SUBSCRIPT, ASSIGNMENT) else of_pytorch(self.path)


def method(name: str, *args: Any, **kwargs: Any) -> Call:
    return Call(f"{pytorch.TENSOR}.{name}", args, kwargs)


def call_for(func: Any, arguments: Mapping[str, Any]) -> Call | None:
    """None if there is no such function, or if it lacks an argument that does not have its default."""
    name = func.overloadpacket.__name__
    if func.namespace != "aten" or any(argument.is_out for argument in func._schema.arguments):
        return None
    defaults = {each.name: each.default_value for each in func._schema.arguments if each.has_default_value()}
    if rewrite := _REWRITES.get(name):
        return rewrite(*(arguments.get(each.name, defaults.get(each.name)) for each in func._schema.arguments))
    given = {key: x for key, x in arguments.items() if key not in defaults or not _is_same(x, defaults[key])}
    if isinstance(given.get("dim"), list | tuple) and len(given["dim"]) == 1:
        given["dim"] = given["dim"][0]
    if type(given.get("reduction")) is int:
        given["reduction"] = _REDUCTIONS[given["reduction"]]
    if name.startswith("adaptive_max_pool") or name.endswith("d_with_indices"):
        name, given["return_indices"] = name.removesuffix("_with_indices"), True
    elif name.startswith("upsample_") and func._overloadname == "vec":
        given = {key: given[key] for key in ("input", "align_corners") if key in given}
        given |= {"size": arguments["output_size"], "scale_factor": arguments["scale_factors"], "mode": name[9:-2]}
        name = "interpolate"
    elif "empty" in name or name == "_reshape_alias":
        given.pop("stride", None)
    if given.get("half_to_float") is False:
        del given["half_to_float"]
    return _bound(path, given, defaults) if (path := _path_of(name)) else None


def _is_same(given: Any, default: Any) -> bool:
    return not torch.is_tensor(given) and (list(given) if isinstance(given, tuple) else given) == default


@cache
def _path_of(name: str) -> str:
    module, _, rest = name.partition("_")
    short = _RENAMED.get(name, f"{module}.{rest}" if module in ("special", "linalg", "fft") else name)
    spellings = (
        [short] if "." in short else [f"x.{short}"] if short.endswith("_") else [short, f"x.{short}", f"F.{short}"]
    )
    paths = map(whole_path, spellings)
    return next((path for path in paths if short and (found := of_pytorch(path)) and found.library == "torch"), "")


def _bound(path: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Call | None:
    """By name where the function has that, and else in order."""
    callee = of_pytorch(path)
    assert callee
    parameters = callee.function.signature.parameters
    values, unnamed = {}, []
    for key, value in given.items():
        names = [pytorch.parameter_for(each, list(parameters)) for each in (key, _SYNONYMS.get(key, key))]
        if own := next((name for name in names if name and name not in values), None):
            values[own] = value
        elif key not in _WITHOUT_EFFECT and key not in callee.function.ignores:
            if key in defaults:
                return None
            unnamed.append(value)
    by_position = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    if len(unnamed) > len(free := [name for name in by_position if name not in values]):
        return None
    values |= dict(zip(free, unnamed, strict=False))
    args = []
    for name in by_position:
        if name not in values or not (
            parameters[name].default is inspect.Parameter.empty or torch.is_tensor(values[name])
        ):
            break
        args.append(values.pop(name))
    return Call(path, tuple(args), {key: x for key, x in values.items() if not _is_same(x, parameters[key].default)})


def _along(x: Any, dim: int, item: Any) -> Call:
    dim %= x.ndim
    return Call(SUBSCRIPT, (x, (..., item) if dim == x.ndim - 1 > 1 else (*[slice(None)] * dim, item)))


def _slice(x: Any, dim: int, start: int | None, end: int | None, step: int) -> Call:
    is_open = end is None or end >= x.shape[dim]
    return _along(x, dim, slice(start or None, None if is_open else end, None if step == 1 else step))


def _index(indices: Any) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _as_strided(x: Any, size: Any, stride: Any, offset: int | None) -> Call | None:
    """For an operand that fills a run of its storage."""
    order, first = (
        sorted(range(x.ndim), key=lambda dim: -x.stride(dim)),
        0 if offset is None else offset - x.storage_offset(),
    )
    if first < 0 or not x.permute(order).is_contiguous():
        return None
    return Call("torch._strided", (x, order, size, stride, first))


def _to_copy(x: Any, dtype: Any, *placement: Any) -> Call:
    return method("clone", x) if dtype in (None, x.dtype) else method("to", x, dtype)


_REWRITES: dict[str, Callable[..., Call | None]] = {
    "select": _along,
    "slice": _slice,
    "index": lambda x, indices: Call(SUBSCRIPT, (x, _index(indices))),
    "_unsafe_index": lambda x, indices: Call(SUBSCRIPT, (x, _index(indices))),
    "index_put_": lambda x, indices, values, accumulate: (
        method("index_put_", x, indices, values, True) if accumulate else Call(ASSIGNMENT, (x, _index(indices), values))
    ),
    "alias": lambda x: Call(SUBSCRIPT, (x, (...,))),
    "copy_": lambda x, source, *placement: method("copy_", x, source),
    "_to_copy": _to_copy,
    "as_strided": _as_strided,
    "_batch_norm_with_update": lambda *args: Call(
        "torch.native_batch_norm", args[:5], {"training": True, "momentum": args[5], "eps": args[6]}
    ),
}
