"""Prefix scans. CuPy's go as a tree, in which a product overflows before it meets an earlier zero, and with CUB the
grouping of a sum depends on timing. Here a thread takes a run of elements in order.
"""

from __future__ import annotations

import math

import numpy as np

from tcalc.dtypes import DType, dtype_of
from tcalc.engine.gpu.cuda_source import combined, preamble
from tcalc.engine.gpu.device import DeviceArray, Gpu
from tcalc.engine.gpu.geometry import THREADS
from tcalc.engine.kernels.scalar_code import converted, memory_type
from tcalc.graph.kinds import Scan

_RUN = 128
_ENOUGH_LINES = 1 << 15
"""To fill a GPU with one thread for each."""

_KERNEL = """
typedef struct { long long x, starts, out, length, inner, run, runs, threads, only_totals; } Arguments;
extern "C" __global__ void kernel(const Arguments a) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= a.threads) return;
    const long long run = thread / a.inner % a.runs, line = thread / a.inner / a.runs;
    const long long left = a.length - run * a.run, count = left < a.run ? left : a.run;
    long long at = (line * a.length + run * a.run) * a.inner + thread % a.inner;
    T total = START;
    if (a.starts && run) total = __ldg((const T *)a.starts + thread - a.inner);
    for (long long k = 0; k < count; k++, at += a.inner) {
        const T term = __ldg((const T *)a.x + at);
        total = k || (a.starts && run) ? STEP : term;
        if (!a.only_totals) __stcs((T *)a.out + at, total);
    }
    if (a.only_totals) __stcs((T *)a.out + thread, total);
}"""


def scanned(gpu: Gpu, scan: Scan, x: DeviceArray, axis: int) -> DeviceArray:
    """Of an array that is in the accumulator's dtype already. A few long sums are cut into runs, in two passes."""
    x, dtype, axis = gpu.cupy.ascontiguousarray(x), dtype_of(x), axis % x.ndim
    outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    result = gpu.empty(x.shape, dtype)
    if not x.size:
        return result
    may_regroup = scan.adds or not dtype.is_inexact
    run = _RUN if may_regroup and outer * inner < _ENOUGH_LINES else length
    runs = -(-length // run)
    kernel, threads = gpu.load(_source(scan, dtype)), outer * runs * inner

    def launch(starts: int, out: DeviceArray, only_totals: bool) -> None:
        table = np.array([x.data.ptr, starts, out.data.ptr, length, inner, run, runs, threads, only_totals], np.int64)
        kernel((-(-threads // THREADS),), (THREADS,), (table.view(f"V{table.nbytes}"),))

    if runs == 1:
        launch(0, result, False)
        return result
    launch(0, totals := gpu.empty((outer, runs, inner), dtype), True)
    totals = scanned(gpu, scan, totals, 1)
    launch(totals.data.ptr, result, False)
    return result


def _source(scan: Scan, dtype: DType) -> str:
    names = {
        "T": memory_type(dtype),
        "START": converted("0", dtype.real, dtype),
        "STEP": f"({combined(scan, dtype, 'total', 'term')})",
    }
    return "\n".join([preamble(), *(f"#define {name} {text}" for name, text in names.items()), _KERNEL])
