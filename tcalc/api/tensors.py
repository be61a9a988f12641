"""Other libraries' tensors as stores, with no copy where that is possible, and results as NumPy's or SciPy's."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from tcalc import io
from tcalc.api.devices import device_store_of, is_instance
from tcalc.dtypes import BFLOAT16, BOOL, DTYPES, DType, from_numpy, numeric
from tcalc.errors import DTypeError, ShapeError
from tcalc.interpreter import Value
from tcalc.interpreter.values import from_stored
from tcalc.ops.leaves import bare
from tcalc.storage import ArrayStore, SparseArray, Store, Tensor

NUMBERS = (bool, int, float, complex)
_PLAIN = frozenset(dtype.storage for dtype in DTYPES.values() if dtype not in (BOOL, BFLOAT16))


def is_usable(given: Any) -> bool:
    """Whether it is an array in storage form. Booleans may hold any byte, and need a look first."""
    return type(given) is np.ndarray and given.dtype in _PLAIN and given.flags.aligned


class Tensors(Mapping[str, Any]):
    """The tensors in a file, each read when it is asked for. As an input it streams, as the file would."""

    def __init__(self, container: io.Container) -> None:
        self.container = container

    def __getitem__(self, key: str) -> Any:
        if key not in self.container:
            raise KeyError(key)
        return exported(self.container.get(key))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and key in self.container

    def __iter__(self) -> Iterator[str]:
        return iter(self.container.keys())

    def __len__(self) -> int:
        return len(self.container.keys())

    def __repr__(self) -> str:
        return f"<{len(self):,} tensors in {self.container.path!r}>"


def value_of(name: str, given: Any) -> Value:
    """An input of a program."""
    if type(given) in NUMBERS:
        return bare(given)
    if not isinstance(given, Mapping):
        return from_stored(stored_of(name, given))
    container = container_of(name, given)
    return from_stored(container.lone() or container)


def container_of(name: str, given: Mapping[Any, Any]) -> io.Container:
    if isinstance(given, Tensors):
        return given.container
    members = {}
    for key, member in _flattened(given, ""):
        if key in members:
            raise DTypeError(f"{name} has two tensors with the key {key!r}")
        members[key] = partial(stored_of, f"{name}[{key!r}]", member)
    return io.Container(name, members)


def _flattened(given: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """What is nested gets dotted keys, as in a checkpoint."""
    for key, member in given.items():
        if isinstance(member, Mapping | tuple):
            parts = member if isinstance(member, Mapping) else dict(enumerate(member))
            yield from _flattened(parts, f"{prefix}{key}.")
        elif member is not None:
            yield f"{prefix}{key}", member


def stored_of(name: str, given: Any) -> io.Stored:
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(given):
        return _from_scipy(name, given)
    if is_instance(given, "torch", "Tensor") and "sparse" in str(given.layout):
        entries = given.detach().cpu().to_sparse_coo()
        entries = (entries.to_dense().to_sparse_coo() if entries.dense_dim() else entries).coalesce()
        return SparseArray(entries.indices().T.numpy(), store_of(name, entries.values()).load(), tuple(given.shape))
    return store_of(name, given)


def _from_scipy(name: str, given: Any) -> SparseArray:
    """Compressed rows are in order already, and SciPy gets there by a counting sort."""
    if given.ndim == 2 and (given.format == "csr" or given.shape[0] <= 4 * given.nnz):
        rows = given.tocsr()
        if not rows.has_canonical_format:
            (rows := rows.copy()).sum_duplicates()
        columns, values = rows.indices[: rows.nnz], rows.data[: rows.nnz]
        coordinates = np.arange(given.shape[0], dtype=columns.dtype).repeat(rows.indptr[1:] - rows.indptr[:-1]), columns
    else:
        (entries := given.tocoo(copy=True)).sum_duplicates()
        order = np.lexsort(entries.coords[::-1])
        coordinates, values = tuple(along[order] for along in entries.coords), entries.data[order]
    return SparseArray(np.array(coordinates, np.int64).T, store_of(name, values).load(), given.shape)


def store_of(name: str, given: Any) -> Store:
    if on_device := given if isinstance(given, Store) else device_store_of(given):
        return on_device
    array, stored_as = _from_torch(name, given) if is_instance(given, "torch", "Tensor") else (_array(name, given), "")
    if array.dtype not in _PLAIN and array.dtype.name.startswith(("float8_", "float6_", "float4_")):
        array, stored_as = array.astype(np.float32), array.dtype.name
    dtype = from_numpy(array.dtype)
    if dtype is None:
        raise DTypeError(f"{name} has the dtype {array.dtype}, which tcalc does not compute on")
    store = ArrayStore(array.view(dtype.storage) if dtype is BFLOAT16 else array.astype(dtype.storage, copy=False))
    store.stored_as = stored_as
    return store


def _array(name: str, given: Any) -> Any:
    if is_instance(given, "cupy", "ndarray"):
        return given.get()
    is_numpy = isinstance(given, np.ndarray | np.generic) and not hasattr(given, "mask")
    if is_instance(given, "jax.core", "Tracer"):
        raise DTypeError(f"{name} is being traced by JAX, and has no values yet", hint="call tcalc outside jax.jit")
    if is_numpy or type(given) in NUMBERS or is_instance(given, "jax", "Array"):
        return np.asarray(given)
    message = f"{name} must be a tensor of NumPy, SciPy, PyTorch, JAX or CuPy, or a number, not {type(given).__name__}"
    raise DTypeError(message, hint="numpy.asarray makes an array of a list, and .filled of a masked array")


def _from_torch(name: str, tensor: Any) -> tuple[Any, str]:
    """The array, and the name of an 8-bit float that it was widened from."""
    torch, dtype = sys.modules["torch"], str(tensor.dtype).removeprefix("torch.")
    with contextlib.suppress(RuntimeError, TypeError):
        return tensor.detach().numpy(), ""
    try:
        tensor = (tensor.dequantize() if tensor.is_quantized else tensor).detach().cpu().resolve_conj().resolve_neg()
        if dtype == "bfloat16":
            return tensor.view(torch.int16).numpy().view(BFLOAT16.storage), ""
        return (tensor.float().numpy(), dtype) if dtype.startswith("float8_") else (tensor.numpy(), "")
    except (RuntimeError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise DTypeError(f"{name} is a {dtype} tensor on {tensor.device} that cannot be read: {reason}") from None


def numpy_dtype(dtype: DType) -> Any:
    if dtype is not BFLOAT16:
        return dtype.storage
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def exported(tensor: Tensor | Store) -> Any:
    if isinstance(tensor, SparseArray):
        import scipy.sparse

        values = numeric(tensor.values)
        values = values.astype(np.float32) if values.dtype == np.float16 else values
        if not tensor.shape:
            raise ShapeError("SciPy has no sparse scalars", hint="use dense(x)")
        return scipy.sparse.coo_array((values, tuple(tensor.indices.T)), shape=tensor.shape)
    if isinstance(tensor, Store):
        tensor = tensor.load().copy() if tensor.in_memory else np.require(tensor.load(), requirements="W")
    return tensor.view(numpy_dtype(BFLOAT16)) if tensor.dtype.kind == "V" else tensor
