"""Each way of having no working GPU has a message of its own, and the double notices what it is there to notice."""

import sys

import numpy as np
import pytest

from tcalc.engine.gpu.device import current_gpu
from tests.engine.gpu import double
from tests.engine.gpu.double.cuda import CUDARuntimeError
from tests.engine.gpu.double.functions import silent
from tests.support import run


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def refusal():
    outcome = run("1 + 1", "--engine", "cupy", status=2)
    assert not outcome.stdout and "--engine numpy" in outcome.stderr
    return outcome.stderr


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "CuPy is not installed" in refusal() and "cuda12 or cuda13" in refusal()


@pytest.mark.parametrize(
    ("module", "name", "replacement", "words"),
    [
        ("runtime", "driverGetVersion", lambda: 0, "no NVIDIA driver"),
        ("runtime", "getDeviceCount", failing(CUDARuntimeError(35)), "driver is too old"),
        ("runtime", "getDeviceCount", failing(CUDARuntimeError(100)), "CUDA_VISIBLE_DEVICES"),
        ("runtime", "getDevice", failing(CUDARuntimeError(2)), "the GPU ran out of memory"),
        ("runtime", "getDevice", failing(CUDARuntimeError(999)), "CUDA failed: cudaError 999"),
        ("nvrtc", "getVersion", failing(RuntimeError("libnvrtc.so")), "NVRTC, CUDA's run-time compiler, was not found"),
        ("nvrtc", "getSupportedArchs", lambda: (100,), "cannot compile for this GPU (sm_90)"),
    ],
)
def test_a_broken_installation(module, name, replacement, words):
    with double.installed(double.make_modules()) as cupy:
        setattr(getattr(cupy.cuda, module), name, replacement)
        assert words in refusal()


def test_a_cupy_that_indexes_large_views_with_32_bits_is_refused():
    with double.installed(double.make_modules()) as cupy:
        cupy.__version__ = "14.0.1"
        assert "14.0.1 gives wrong numbers" in refusal()


@pytest.mark.parametrize("name", ["svd", "eigh"])
def test_a_decomposition_that_does_not_converge(name):
    """cuSOLVER says so in a status, which CuPy looks at only when it is told to."""
    with double.installed(double.make_modules()) as cupy:
        setattr(cupy.linalg, name, silent(failing(np.linalg.LinAlgError("Error reported in cuSOLVER"))))
        assert "did not converge" in run(f"{name}(ones((3, 2, 2)))", "--engine", "cupy", status=2).stderr


def test_a_missing_library():
    with double.installed(double.make_modules()) as cupy:
        cupy.cuda.device.get_cublas_handle = failing(ImportError("libcublas.so.13: cannot open shared object file"))
        assert "library is missing: libcublas" in run("eye(2) @ eye(2)", "--engine", "cupy", status=2).stderr


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("__stcs(x + 4 + threadIdx.x, 1);", "out of bounds"),
        ("__ldg((const uint2 *)(x + 1)).x;", "misaligned"),
        ("if (threadIdx.x) __syncthreads();", "different barriers"),
        ("__shfl_xor_sync(~0u, 1, 1);", "part of a warp"),
    ],
)
def test_the_double_catches_a_faulty_kernel(body, fault):
    with double.installed():
        gpu = current_gpu()
        (kernel,) = gpu.load(f'extern "C" __global__ void kernel(int *x) {{ {body} }}')
        with pytest.raises(AssertionError, match=fault):
            kernel((1,), (2,), (gpu.upload(np.zeros(5, np.int32)),))


@pytest.mark.parametrize("barrier", ["__syncthreads();", "__shfl_xor_sync(~0u, 1, 1);"])
def test_on_the_double_a_shuffle_is_no_barrier(barrier):
    body = (
        f"__shared__ int cell; if (!threadIdx.x) cell = __ldg(x) + 1; {barrier} if (threadIdx.x == 63) __stcs(x, cell);"
    )
    with double.installed():
        gpu = current_gpu()
        (kernel,), x = (
            gpu.load(f'extern "C" __global__ void kernel(int *x) {{ {body} }}'),
            gpu.upload(np.zeros(1, "i4")),
        )
        for _ in range(4):
            kernel((1,), (64,), (x,))
        assert (x.get()[0] == 4) == ("syncthreads" in barrier)


def test_the_double_keeps_host_and_device_apart():
    with double.installed() as cupy:
        x = cupy.empty(3, "float32")
        assert x.get().all()
        for mistake in (lambda: np.asarray(x), lambda: x + np.ones(3), lambda: cupy.exp(np.ones(3))):
            with pytest.raises(TypeError):
                mistake()
