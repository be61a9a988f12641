"""Kernels as their authors call them: in place, with keywords and padding, and in other libraries."""

from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tcalc
from tcalc.session import Session
from tests.pytorch.support import fails


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def norm(x):
    return F.rms_norm(x, x.shape[-1:])


def add_and_norm(x, residual):
    return norm(residual.add_(x))


@pytest.mark.parametrize("backward", [False, True])
def test_a_change_in_place_is_a_result(backward):
    inputs = torch.randn(2, 5, 40)
    before = inputs.clone()
    tcalc.assert_correct(add_and_norm, add_and_norm, *inputs, backward=backward)
    fails("residual: wrong", lambda x, r: norm(x + r), add_and_norm, *inputs, backward=backward)
    tcalc.assert_correct(lambda x, r: norm(x + r), add_and_norm, *inputs, backward=backward, scratch=["residual"])
    assert torch.equal(inputs, before)


def test_check_takes_a_change_in_place_by_its_name():
    x, residual = torch.randn(2, 5, 40)
    assert tcalc.check(add_and_norm, (x, residual), norm(x + residual))
    assert tcalc.check(add_and_norm, (x, residual), {"out": norm(x + residual), "residual": x + residual})
    assert not tcalc.check(add_and_norm, (x, residual), {"residual": residual})


def test_either_function_may_return_nothing():
    def silent(out, x):
        out.copy_(x.exp())

    def returning(out, x):
        return out.copy_(x.exp())

    inputs = torch.full((30,), torch.nan), torch.randn(30)
    for kernel in (silent, returning):
        for reference in (silent, returning):
            tcalc.assert_correct(kernel, reference, *inputs, backward=True)
    fails("out: wrong", lambda out, x: None, silent, *inputs)
    with pytest.raises(tcalc.TcalcError, match="1 result, and the kernel 0"):
        tcalc.assert_correct(lambda x: None, torch.exp, inputs[1])


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy])
def test_an_input_must_be_left_alone(convert):
    def careless(x, weights):
        result, weights[1][3:5] = x * weights[0], 0
        return result

    x, *weights = map(convert, torch.randn(3, 9))
    reference = lambda x, w: x * w[0]  # noqa: E731
    fails(r"(?s)w_1: wrong \(the kernel changed it.*2 of 9.*scratch", careless, reference, x, weights)
    for name in ("w", "w_1", "weights"):
        tcalc.assert_correct(careless, reference, x, weights, scratch=[name])
    with pytest.raises(tcalc.TcalcError, match="scratch names 'y'"):
        tcalc.assert_correct(careless, reference, x, weights, scratch=["y"])


def test_the_upstream_gradient_must_be_left_alone():
    class Kernel(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, dy: dy.mul_(2))

    fails("upstream: wrong", Kernel.apply, "x * 2", torch.randn(9), backward=True)
    tcalc.assert_correct(Kernel.apply, "x * 2", torch.randn(9), backward=True, scratch=["upstream"])


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_the_upstream_gradient_is_no_input(seed):
    class Swapped(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(context, dy):
            return context.saved_tensors[0] * dy.cos()

    torch.manual_seed(seed)
    x, state = torch.randn(200), torch.get_rng_state()
    fails("grad_x: wrong", Swapped.apply, torch.sin, x, backward=True)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("convert", [lambda x: x, torch.Tensor.numpy])
def test_inputs_that_share_memory_still_do(convert):
    def rotate(q, k):
        q[...], k[...] = q * 2, -k

    def kernel(q, k):
        address = (lambda x: x.data_ptr()) if torch.is_tensor(q) else (lambda x: x.ctypes.data)
        assert address(k) - address(q) == 32
        rotate(q, k)

    packed = convert(torch.randn(6, 16))
    packed = packed if torch.is_tensor(packed) else packed.copy()
    tcalc.assert_correct(kernel, rotate, packed[:, :8], packed[:, 8:])


def test_a_coarser_result_fails_unless_something_is_as_coarse():
    x = torch.randn(8, 64)
    fails("bfloat16 is coarser", lambda x: norm(x).bfloat16(), norm, x)
    fails("float32 is coarser", lambda x: x.float() * 3, "x * 3", x.double())
    fails("bfloat16 is coarser", lambda x: norm(x).bfloat16(), norm, x.half())
    tcalc.assert_correct(norm, lambda x: norm(x.double()), x)
    for dtype in (torch.bfloat16, torch.float8_e4m3fn):
        tcalc.assert_correct(*[lambda x, dtype=dtype: norm(x).to(dtype)] * 2, x)
    assert tcalc.check(norm, (x,), norm(x).bfloat16())


def test_keywords():
    def scaled(x, *, weight, mode="add"):
        return x * weight if mode == "scale" else x + weight

    x, kwargs = torch.randn(4, 9), {"weight": torch.randn(9), "mode": "scale"}
    for reference in (scaled, "x * weight"):
        tcalc.assert_correct(scaled, reference, x, kwargs=kwargs, backward=True)
        forgetful = lambda x, weight, mode: x * weight.detach()  # noqa: E731
        fails("grad_weight: wrong", forgetful, reference, x, kwargs=kwargs, backward=True)


def test_the_keys_of_a_dict_name_the_results():
    def reference(x):
        return {"y": x.softmax(-1), "lse": x.logsumexp(-1)}

    x = torch.randn(4, 30)
    for each in (reference, "y = softmax(x); lse = logsumexp(x, -1); y, lse"):
        tcalc.assert_correct(lambda x: dict(reversed(reference(x).items())), each, x, backward=True)
        fails("lse: wrong", lambda x: reference(x) | {"lse": x.amax(-1)}, each, x)
    assert tcalc.check(reference, (x,), {"out_1": x.logsumexp(-1)})
    with pytest.raises(tcalc.TcalcError, match="has a result 'lse'"):
        tcalc.assert_correct(lambda x: {"y": x}, reference, x)


def test_where():
    x, is_token = torch.randn(8, 64), torch.arange(8)[:, None] < 5

    def padded(x):
        return norm(x).where(is_token, torch.nan), x.argmax(-1, keepdim=True).where(is_token, -1)

    def reference(x):
        return norm(x), x.argmax(-1, keepdim=True)

    for where in (is_token, is_token.numpy(), {"out_0": is_token, "out_1": is_token}):
        tcalc.assert_correct(padded, reference, x, where=where, backward=True)
        assert tcalc.check(reference, (x,), padded(x), where=where)
    fails("out_1: wrong", padded, reference, x, where={"out_0": is_token})
    fails("out_0: wrong", padded, reference, x, where=is_token.roll(1))
    for where, message in (
        (is_token.float(), "mask of bools"),
        (is_token[:, 0][:7], "does not broadcast"),
        (is_token & False, "false everywhere"),
        ({"y": is_token}, "a mask for 'y'"),
    ):
        with pytest.raises(tcalc.TcalcError, match=message):
            tcalc.assert_correct(padded, reference, x, where=where)


def test_a_shortcut_that_the_reference_takes_too_is_granted():
    class Cut(torch.utils._python_dispatch.TorchDispatchMode):
        """Stands for a device whose products round their operands to TF32."""

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func in (torch.ops.aten.mm.default, torch.ops.aten.matmul.default):
                args = [(x.view(torch.int32) + 4096 & -8192).view(torch.float32) for x in args]
            return func(*args, **(kwargs or {}))

    a, b = torch.randn(2, 40, 40)
    with Cut():
        got = a @ b
        report = tcalc.check(torch.mm, (a, b), got)
        assert report and report.json["granted"] == {"compute": "tf32"} and 'compute="tf32"' in str(report)
        assert not tcalc.check(torch.mm, (a, b), got, compute="float32")
        assert not tcalc.check(torch.mm, (a, b), got * 1.005)
    assert tcalc.check(torch.mm, (a, b), got).json["needs"] == {"compute": "tf32"}


@pytest.mark.parametrize("scale", [1, 2, 3])
def test_flash_attention_against_a_reference_that_widens(scale):
    def flash(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    def reference(q, k, v):
        return flash(q.float(), k.float(), v.float()).bfloat16()

    inputs = (scale * torch.randn(3, 1, 4, 256, 32)).bfloat16()
    tcalc.assert_correct(flash, reference, *inputs, backward=True)
    fails("wrong", lambda q, k, v: flash(q * 1.05, k, v), reference, *inputs, backward=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
@pytest.mark.parametrize("reference", [lambda x, w: (x * w).sin(), "sin(x * w)"])
def test_a_kernel_in_jax(reference, dtype):
    jax = pytest.importorskip("jax")
    x, w = (
        jax.numpy.asarray(part * (1 + 0.3j if "complex" in dtype else 1)).astype(dtype)
        for part in np.random.default_rng(0).normal(size=(2, 200))
    )
    tcalc.assert_correct(lambda x, w: jax.numpy.sin(x * w), reference, x, kwargs={"w": w}, backward=True)
    fails("grad_w: wrong", lambda x, w: jax.numpy.sin(x * jax.lax.stop_gradient(w)), reference, x, w, backward=True)


def test_a_kernel_in_numpy_may_give_scalars():
    tcalc.assert_correct(*[lambda x: (x.sum(), x * 2)] * 2, torch.randn(9).numpy())


def test_float32_steps_under_a_reference_in_float64_are_named():
    a, b = torch.randn(2, 300, 300)
    case = (lambda a, b: (a.double() @ b.double()).float()), (a, b), a @ b
    assert tcalc.check(*case).json["needs"] == {"compute": "float32"}
    assert tcalc.check(*case, compute="float32")


def test_a_wrong_shape_is_a_verdict_in_a_backward_pass_too():
    fails("the shapes differ", lambda x: x.exp().T, torch.exp, torch.randn(3, 4), backward=True)


def test_a_mask_for_a_variable_of_a_program_spares_its_gradient():
    x, is_token = torch.randn(8, 64), torch.arange(8)[:, None] < 5

    def padded(x):
        return {"y": x.tanh().where(is_token, torch.nan)}

    for where in (is_token, {"y": is_token}):
        tcalc.assert_correct(padded, "y = tanh(x); y", x, where=where, backward=True)
    fails("y: wrong", padded, "y = tanh(x); y", x, where=is_token.roll(1), backward=True)


def test_a_plan_is_kept_for_tensors_of_pytorch():
    with mock.patch.object(Session, "run", autospec=True, side_effect=Session.run) as run:
        results = [tcalc.evaluate("x + 17", {"x": torch.full((2,), 1.0 * n, requires_grad=True)}) for n in range(4)]
    assert ([result[0] for result in results], run.call_count) == ([17, 18, 19, 20], 2)
