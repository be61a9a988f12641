"""`assert_correct`, `check` and `record` on PyTorch's tensors."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tcalc


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def gated(x, w):
    return F.silu(x) * w


def with_backward(backward):
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context, x, w):
            context.save_for_backward(x, w)
            return gated(x, w)

        @staticmethod
        def backward(context, up):
            return backward(*context.saved_tensors, up)

    return Kernel.apply


def right(x, w, up):
    return torch.ops.aten.silu_backward(up * w, x), (up * F.silu(x)).sum(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_backward_pass_is_checked(dtype):
    x, w = torch.randn(8, 64, dtype=dtype), torch.randn(64, dtype=dtype)
    tcalc.assert_correct(with_backward(right), gated, x, w, backward=True)
    tcalc.assert_correct(with_backward(right), "silu(x) * w", x, w, backward=True)
    for slip, name in (
        (lambda x, w, up: (up * w * x.sigmoid(), right(x, w, up)[1]), "grad_x"),
        (lambda x, w, up: (right(x, w, up)[0], None), "grad_w"),
        (lambda x, w, up: right(x, w, torch.ones_like(up)), "grad_x"),
    ):
        with pytest.raises(AssertionError, match=f"{name}: wrong"):
            tcalc.assert_correct(with_backward(slip), gated, x, w, backward=True)
    assert x.grad is None and not x.requires_grad


def test_an_input_that_was_left_unmarked_needs_no_gradient():
    kernel = with_backward(lambda x, w, up: (right(x, w, up)[0], None))
    tcalc.assert_correct(kernel, gated, torch.randn(8, 64, requires_grad=True), torch.randn(64), backward=True)


def test_a_kernel_without_a_backward_pass_fails():
    with pytest.raises(AssertionError, match="no backward pass"):
        tcalc.assert_correct(lambda x: x.detach() * 2, lambda x: x * 2, torch.randn(9), backward=True)


def test_the_parameters_of_a_module_are_checked():
    reference = nn.Linear(16, 8)
    port = copy.deepcopy(reference)
    tcalc.assert_correct(port, reference, torch.randn(4, 16), backward=True)
    port.bias.register_hook(lambda gradient: gradient / 4)
    with pytest.raises(AssertionError, match="grad_bias: wrong"):
        tcalc.assert_correct(port, reference, torch.randn(4, 16), backward=True)


def test_a_kernel_gets_copies_with_the_same_strides():
    x = torch.randn(6, 10)[1:, ::2]
    before = x.clone()
    tcalc.assert_correct(lambda x: x.mul_(2), lambda x: x.mul_(2), x, backward=True)
    with pytest.raises(AssertionError):
        tcalc.assert_correct(lambda x: x.as_strided((5, 5), (5, 1)) * 2, lambda x: x * 2, x)
    assert torch.equal(x, before)


def test_several_results():
    def both(x, scale, labels):
        return {"loss": F.cross_entropy(x * scale, labels), "best": (x.amax(1), x.argmax(1))}

    inputs = torch.randn(20, 30), 0.5, torch.randint(30, (20,))
    tcalc.assert_correct(both, both, *inputs, backward=True)
    assert tcalc.check(both, inputs, both(*inputs))
    assert tcalc.check(both, inputs, both(-inputs[0], *inputs[1:])).verdict == "wrong"


@pytest.mark.parametrize(
    "tensor",
    [
        torch.randn(4, 6, requires_grad=True).bfloat16().T,
        torch.randn(5).to(torch.float8_e5m2),
        torch.randn(3, dtype=torch.complex64).conj(),
        torch.randn(3, dtype=torch.complex64).conj().imag,
        torch.tensor(2.5).half().expand(3, 2),
        torch.eye(3).to_sparse(),
    ],
)
def test_any_tensor_is_an_input(tensor):
    want = tensor.detach().to_dense().to(torch.complex128).resolve_conj().numpy()
    np.testing.assert_array_equal(tcalc.evaluate("complex128(dense(x))", {"x": tensor}), want)


def test_a_tensor_without_data_is_refused():
    with pytest.raises(tcalc.TcalcError, match="on meta"):
        tcalc.evaluate("x", {"x": torch.empty(3, device="meta")})


def test_record_keeps_copies_in_the_order_of_execution():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.out, self.act, self.rnn = nn.Linear(3, 3), nn.ReLU(inplace=True), nn.LSTM(3, 3)

        def forward(self, x):
            return self.act(self.out(self.act(self.rnn(x)[0].clone())))

    model = Model()
    with tcalc.record(model) as seen:
        model(torch.randn(40, 3))
    model(torch.randn(40, 3))
    assert list(seen) == ["rnn[0]", "rnn[1][0]", "rnn[1][1]", "act", "out", "act#2", "out_"]
    assert seen["out"].min() < 0 and torch.equal(seen["out"].relu(), seen["out_"])
