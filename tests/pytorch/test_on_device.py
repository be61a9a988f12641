"""CUDA tensors reach the GPU engine through DLPack. Here real tensors on the CPU pass for them, on CuPy's double."""

import gc
import types

import numpy as np
import pytest
import torch

import tcalc
from tcalc.api import evaluation
from tcalc.api.warm_calls import WarmCalls
from tcalc.diagnose import scan
from tcalc.diagnose.check import subject
from tcalc.engine.gpu.device import Gpu, current_gpu
from tcalc.engine.gpu.store import DeviceStore
from tests.engine.gpu.double.cuda import Stream, counted
from tests.support import ON_A_GPU, widen

pytestmark = pytest.mark.skipif(ON_A_GPU, reason="it reads the double's counters")
X = torch.arange(1.0, 1537).reshape(32, 48) % 7


@pytest.fixture(autouse=True)
def streams(cupy, monkeypatch):
    """Those that PyTorch was asked to order after its own, which is the default stream."""
    asked, shared, export = [], [], torch.Tensor.__dlpack__

    def share(tensor, *, stream):
        asked.append(stream)
        array = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **options: export(tensor, **options)))
        shared.append(array)  # a warm call takes its address for device memory later on
        return array

    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(evaluation, "_WARM_CALLS", WarmCalls(print))
    monkeypatch.setattr(torch.Tensor, "__dlpack_device__", lambda tensor: (2, 0))
    monkeypatch.setattr(torch.Tensor, "__dlpack__", share)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: pytest.fail("a copy through the host"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=0))
    return asked


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "bfloat16", "float8_e4m3fn", "float32", "complex64"])
def test_any_dtype_and_strides(cupy, dtype):
    x = X.to(getattr(torch, dtype))
    for view in (x, x.T[1::2, 3:], x[0].expand(3, -1), x[2, 3], x[:0]):
        got = tcalc.evaluate("x", {"x": view}, engine="cupy")
        assert isinstance(got, cupy.ndarray) and got.shape == view.shape
        assert widen(got.get()).tolist() == view.to(torch.complex128).tolist()


def test_tensors_that_need_gradients_or_are_lazily_conjugated():
    inputs = {"x": X.clone().requires_grad_(), "z": (X * 1j).conj()}
    assert tcalc.evaluate("x + z", inputs, engine="cupy").get().tolist() == (X - X * 1j).tolist()


def test_a_warm_call_tells_a_lazy_conjugate_and_another_dtype_from_the_tensor_itself():
    z = X * 1j
    for _ in range(3):
        for x in (z, z.conj(), X, X.view(torch.int32), z.imag, z.conj().imag):
            assert tcalc.evaluate("x + x", {"x": x}, engine="cupy").get().tolist() == (x + x).tolist()


def test_a_call_waits_only_if_pytorch_is_on_another_stream(streams):
    program = tcalc.compile("x * x", {"x": (X.shape, "float32")}, engine="cupy")
    program({"x": X})
    with counted() as counts:
        program({"x": X})
    assert (counts.waits, counts.bytes_in, counts.bytes_out, streams) == (0, 0, 0, [1])
    with Stream(non_blocking=True) as other:
        program({"x": X})
    assert streams[-1] == other.ptr and other.epoch == 1


def test_a_kernel_and_its_gradients_are_checked_where_they_lie(monkeypatch):
    monkeypatch.setattr(subject, "_SAMPLE", 16)

    def reference(x, w):
        return torch.tanh(x @ w.T / 99)

    with counted() as counts:
        tcalc.assert_correct(reference, reference, X, X.flip(0), backward=True)
    assert counts.products > 2 and counts.bytes_out < X.nbytes / 2
    with pytest.raises(AssertionError, match="grad_w: wrong"):
        tcalc.assert_correct(lambda x, w: reference(x, w.detach()), reference, X, X.flip(0), backward=True)


@pytest.mark.parametrize("dtype", ["bool", "int32", "bfloat16", "float8_e5m2", "float32"])
def test_jax_keeps_its_streams_to_itself_so_a_call_waits(dtype, monkeypatch):
    x = pytest.importorskip("jax.numpy").asarray(X.numpy()).astype(dtype)
    monkeypatch.setattr(type(x), "__dlpack_device__", lambda array: (2, 0))
    monkeypatch.setattr(type(x), "__dlpack__", lambda array, stream: np.array(array))
    with Stream(non_blocking=True) as stream:
        got = tcalc.evaluate("x", {"x": x}, engine="cupy")
        assert stream.epoch and np.array_equal(widen(got.get()), widen(x))


def rms_norm(x, w):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w


def test_small_tensors_are_judged_on_the_host(monkeypatch):
    monkeypatch.setattr(scan, "WORTH_A_DEVICE", X.numel())
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: tensor)
    with counted() as counts:
        tcalc.assert_correct(rms_norm, rms_norm, X.bfloat16(), X[0].bfloat16(), backward=True)
    assert not counts.launches
    with counted() as counts:
        tcalc.assert_correct(torch.outer, torch.outer, X.flatten()[:100], X.flatten()[:100])
    assert counts.launches


def stores():
    return sum(issubclass(type(each), DeviceStore) for each in gc.get_objects())


def fused_rms_norm(x, w):
    # In bfloat16, PyTorch 2.6 would round after each step.
    return torch.nn.functional.rms_norm(x.float(), w.shape, w.float(), 1e-6).to(x.dtype)


@pytest.mark.parametrize("kernel, backward", [(fused_rms_norm, True), (rms_norm, False)])
def test_a_large_check_compiles_few_kernels_and_keeps_no_memory(cupy, monkeypatch, kernel, backward):
    monkeypatch.setattr(scan, "WORTH_A_DEVICE", 1 << 12)
    current_gpu()  # The first use in a process compiles a probe, whichever test that is.
    sources, load, held = set(), Gpu.load, []
    monkeypatch.setattr(Gpu, "load", lambda gpu, *texts: sources.update(texts) or load(gpu, *texts))
    monkeypatch.setattr(cupy.get_default_memory_pool(), "free_all_blocks", lambda: held.append(stores()))
    torch.manual_seed(0)
    x, w = torch.randn(64, 520).bfloat16(), torch.randn(520).bfloat16()
    gc.collect()
    before = stores()
    tcalc.assert_correct(kernel, rms_norm, x, w, backward=backward)
    assert 0 < len(sources) <= 15
    assert len(held) == 1 and held[0] <= before
