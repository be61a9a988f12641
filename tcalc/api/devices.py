"""Tensors that lie on a GPU, used there: CuPy's as they are, and those of PyTorch and JAX through DLPack."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from tcalc.dtypes import BFLOAT16, DTYPES, DType
from tcalc.ops.checks import listener
from tcalc.storage import Store

if TYPE_CHECKING:
    from tcalc.engine.gpu.device import Gpu

_DLPACK_CUDA = 2
_working_on: ContextVar[Gpu | None] = ContextVar("working_on", default=None)


def is_instance(given: object, module: str, kind: str) -> bool:
    """Nothing can be of a library that was never imported."""
    return isinstance(given, getattr(sys.modules.get(module), kind, ()))


@contextlib.contextmanager
def placed(engine: str | None, *given: Any) -> Iterator[str]:
    """Gives the engine for a call: for None, CuPy if it is installed and one of the tensors is on a GPU.

    With CuPy, the GPU of the first such tensor is current meanwhile, and the tensors on it stay there.
    """
    number = _first_gpu(given) if engine in (None, "cupy") else None
    if number is None or not (engine or sys.modules.get("cupy") or importlib.util.find_spec("cupy")):
        yield engine or "numpy"
        return
    from tcalc.engine.gpu.device import current_gpu

    with current_gpu().cupy.cuda.Device(number):
        token = _working_on.set(current_gpu())
        try:
            yield "cupy"
        finally:
            _working_on.reset(token)


class Visit(contextlib.ExitStack):
    """For a call that needs much memory for a while. Afterwards, all of it that is on a GPU goes back to the driver."""

    engine = "numpy"

    def __enter__(self) -> Visit:
        self.callback(gc.enable if gc.isenabled() else gc.disable)
        # Graphs are many objects. Left young, their cycles are found without a walk through the caller's heap.
        gc.disable()
        self._listener = listener.get()
        return self

    def __exit__(self, *details: Any) -> bool | None:
        listener.set(self._listener)  # the last program's would keep its session, and with that the tensors
        return super().__exit__(*details)

    def place(self, engine: str | None, *given: Any) -> str:
        """As `placed`, until the visit ends."""
        self.engine = self.enter_context(placed(engine, *given))
        if self.engine == "cupy":
            from tcalc.engine.gpu.device import current_gpu

            self.callback(current_gpu().release_memory)
            self.callback(gc.collect, 0)
        return self.engine


def gpu_in_use() -> Gpu | None:
    """That of the tensors given to `placed`."""
    return _working_on.get()


def _first_gpu(given: Any) -> int | None:
    if is_instance(given, "tcalc.api.tensors", "Tensors"):
        return None  # looking would read a whole file
    if isinstance(given, Mapping | tuple | list):
        numbers = map(_first_gpu, given.values() if isinstance(given, Mapping) else given)
        return next((number for number in numbers if number is not None), None)
    return _gpu_of(given)


def _gpu_of(given: Any) -> int | None:
    """None too for what DLPack cannot share: sparse, quantised and sharded tensors."""
    if is_instance(given, "cupy", "ndarray"):
        return given.device.id
    if is_instance(given, "torch", "Tensor"):
        is_shareable = given.is_cuda and str(given.layout) == "torch.strided" and not given.is_quantized
    else:
        is_shareable = is_instance(given, "jax", "Array") and not is_instance(given, "jax.core", "Tracer")
    try:
        kind, number = given.__dlpack_device__() if is_shareable else (None, None)
    except BufferError:
        return None
    return number if kind == _DLPACK_CUDA else None


def device_store_of(given: Any) -> Store | None:
    """None where the tensor has to go through the host."""
    if not (gpu := gpu_in_use()) or _gpu_of(given) != gpu.number:
        return None
    from tcalc.engine.gpu.device import explained
    from tcalc.engine.gpu.store import BorrowedStore, DeviceStore

    name = str(given.dtype).removeprefix("torch.")
    is_narrow = name.startswith(("float8_", "float6_", "float4_")) and not name.endswith("_x2")
    dtype, is_cupy = DTYPES.get("float32" if is_narrow else name), is_instance(given, "cupy", "ndarray")
    if dtype is None or (is_cupy and is_narrow):
        return None
    with explained():
        array, shares_stream = (given, True) if is_cupy else _shared(gpu, given, dtype)
        if any(stride % dtype.itemsize for stride in array.strides):
            return None
        store = (DeviceStore if shares_stream else BorrowedStore)(gpu, array, dtype)
    store.stored_as = name if is_narrow else ""
    return store


def _shared(gpu: Gpu, given: Any, dtype: DType) -> tuple[Any, bool]:
    """A CuPy array, for which the current stream waits, and whether its owner works on that stream too."""
    if not is_instance(given, "torch", "Tensor"):
        given = given.view(np.uint16) if dtype is BFLOAT16 else given.astype(dtype.storage)
        return gpu.cupy.from_dlpack(given), False
    torch = sys.modules["torch"]
    tensor = given.detach().resolve_conj().resolve_neg()
    tensor = tensor.view(torch.int16) if dtype is BFLOAT16 else tensor.to(getattr(torch, dtype.name))
    theirs = torch.cuda.current_stream(gpu.number).cuda_stream
    return gpu.cupy.from_dlpack(tensor), theirs == gpu.cupy.cuda.get_current_stream().ptr
