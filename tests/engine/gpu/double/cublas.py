"""cuBLAS's one product that the engine calls, with its rules for arguments. Its matrices lie by columns."""

import ctypes
import threading

import ml_dtypes
import numpy as np

from tests.engine.gpu.double.cuda import COUNTS, UnownedMemory, Window, getDevice

_DTYPES = {0: "float32", 1: "float64", 2: "float16", 4: "complex64", 5: "complex128", 14: ml_dtypes.bfloat16}
# By the types of the factors, of the result and of the computation: the dtype of the sums, and of alpha and beta.
_SUPPORTED = {(0, 0, 68): "f", (2, 2, 68): "f", (2, 0, 68): "f", (14, 14, 68): "f", (14, 0, 68): "f"}
_SUPPORTED |= {(1, 1, 70): "d", (4, 4, 68): "F", (5, 5, 70): "D"}
_math_modes = {}


class CUBLASError(RuntimeError):
    __module__ = "cupy_backends.cuda.libs.cublas"


def get_cublas_handle():
    return threading.get_ident()


def setMathMode(handle, mode):
    _math_modes[handle] = mode


def _matrices(address, kind, pitch, stride, count, rows, columns):
    if not max(rows, 1) <= pitch < 2**31 or stride < 0:
        raise CUBLASError("CUBLAS_STATUS_INVALID_VALUE")
    dtype = np.dtype(_DTYPES[kind])
    size = dtype.itemsize
    assert address % size == 0
    memory = UnownedMemory(address, ((count - 1) * stride + (columns - 1) * pitch + rows) * size, None, getDevice())
    memory.block.use()
    layout = {"shape": (count, rows, columns), "strides": (stride * size, size, pitch * size)}
    return np.asarray(Window(memory.block, typestr=f"V{size}", data=(address, False), **layout)).view(dtype)


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB, beta, C, Ctype, ldc,
    strideC, batchCount, computeType, algo,
):  # fmt: skip
    assert all(type(value) is int for value in locals().values()) and handle == get_cublas_handle()
    assert max(m, n, k, batchCount) < 2**31 and algo == -1 and {transa, transb} <= {0, 1}
    if Atype != Btype or (Atype, Ctype, computeType) not in _SUPPORTED:
        raise CUBLASError("CUBLAS_STATUS_NOT_SUPPORTED")
    wide = np.dtype(_SUPPORTED[Atype, Ctype, computeType])
    assert [np.frombuffer(ctypes.string_at(at, wide.itemsize), wide)[0] for at in (alpha, beta)] == [1, 0]
    assert batchCount == 1 or strideC >= min(m, n), "the results overlap"
    a = _matrices(A, Atype, lda, strideA, batchCount, *((k, m) if transa else (m, k)))
    b = _matrices(B, Btype, ldb, strideB, batchCount, *((n, k) if transb else (k, n)))
    out = _matrices(C, Ctype, ldc, strideC, batchCount, m, n)
    assert not np.may_share_memory(out, a) and not np.may_share_memory(out, b)
    a, b = ((x.mT if is_turned else x).astype(wide) for x, is_turned in ((a, transa), (b, transb)))
    COUNTS.launches += 1
    COUNTS.products += 1
    COUNTS.half_products += Atype in (2, 14)
    with np.errstate(all="ignore"):
        if out.itemsize == 2 and not _math_modes.get(handle, 0) & 16:
            # Unless it is told not to, it may split the inner axis and add the parts in the result's type.
            out[...] = (a[..., : k // 2] @ b[:, : k // 2]).astype(out.dtype)
            out += (a[..., k // 2 :] @ b[:, k // 2 :]).astype(out.dtype)
        else:
            out[...] = a @ b
