"""The CuPy engine: fused regions as generated CUDA, and everything else through CuPy's library."""

from __future__ import annotations

from tcalc.engine.gpu.device import current_gpu
from tcalc.engine.gpu.runner import GpuRunner
from tcalc.engine.run.cpu import Runner


def gpu_runner() -> type[Runner]:
    """Raises an error that names the cause if no GPU works."""
    current_gpu()
    return GpuRunner
