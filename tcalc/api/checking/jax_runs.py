"""Running a kernel in JAX, whose arrays never change."""

from __future__ import annotations

import copy
from typing import Any

import jax
import jax.numpy as jnp

from tcalc.api.checking.runs import UPSTREAM_SEED, Run, RunRequest, is_tensor, mapped, tensors_of
from tcalc.errors import TcalcError


def run_jax(request: RunRequest) -> Run:
    given = dict(zip(request.names, tensors_of(request.call), strict=True))
    # A kernel may donate its arguments, which deletes them.
    copies = {name: jnp.array(tensor, copy=True) for name, tensor in given.items()}

    def run(floats: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        inputs = copies | floats
        pending = iter(inputs.values())  # JAX's own trees would sort the keys
        args, kwargs = mapped(request.call, lambda x: next(pending) if is_tensor(x) else copy.copy(x))
        results = request.results_of(request.kernel(*args, **kwargs), inputs)
        return {name: results[name] for name in request.weighted or () if _is_inexact(results.get(name))}, results

    if request.weighted is None:
        return Run(run({})[1], [])
    floats = {name: tensor for name, tensor in copies.items() if _is_inexact(tensor)}
    ends, pull_back, results = jax.vjp(run, floats, has_aux=True)
    if not floats or not ends:
        raise TcalcError("backward=True needs a floating input and a floating result")
    keys = jax.random.split(jax.random.key(UPSTREAM_SEED), len(ends))
    upstream = {
        name: _weights(key, y, request.masks.get(name)) for key, (name, y) in zip(keys, ends.items(), strict=True)
    }
    # For a function of complex numbers, JAX's gradients are the conjugates of PyTorch's and tcalc's.
    (gradients,) = pull_back({name: weights.conj() for name, weights in upstream.items()})
    return Run(results, [], {name: gradients[name].conj() for name in floats}, upstream)


def _is_inexact(tensor: Any) -> bool:
    return hasattr(tensor, "dtype") and jnp.issubdtype(tensor.dtype, jnp.inexact)


def _weights(key: Any, y: Any, mask: Any) -> Any:
    weights = jax.random.normal(key, y.shape, y.dtype if jnp.iscomplexobj(y) else jnp.float32)
    return (weights if mask is None else jnp.where(mask, weights, 0)).astype(y.dtype)
