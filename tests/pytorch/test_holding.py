"""PyTorch has the last word on what a reference means."""

import pytest
import torch
import torch.nn.functional as F

import tcalc
from tcalc.libraries import pytorch
from tcalc.libraries.table import TABLE, Entry, unlisted


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)


def written_through_data(x):
    y = x.clone()
    y.data.round_()
    return y * 3


def under_autocast(x, w):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return F.linear(x, w) + torch.einsum("ij,kj->ik", x, w)


def with_dropout(x):
    torch.manual_seed(0)
    return F.dropout(x)


def with_penalty(x):
    (slope,) = torch.autograd.grad(x.requires_grad_().tanh().sum(), x, create_graph=True)
    return slope**2 * x.detach()


def with_function_unrecorded(x):
    with torch.no_grad():
        whole = Rounded.apply(x)
    return whole * x


TOKENS = torch.tensor([0, 1, 0, 2])
OWN_REFERENCES = {
    "padding_idx": (lambda i, w: F.embedding(i, w, padding_idx=0), TOKENS, (3, 4)),
    "scale_grad_by_freq": (lambda i, w: F.embedding(i, w, scale_grad_by_freq=True), TOKENS, (3, 4)),
    "data": (written_through_data, (64,)),
    "autocast": (under_autocast, (16, 32), (8, 32)),
    "dropout": (with_dropout, (64,)),
    "penalty": (with_penalty, (64,)),
    "function under no_grad": (with_function_unrecorded, (64,)),
    "interpolate": (lambda x: F.interpolate(x, scale_factor=2.1), (1, 1, 5, 7)),
    "kinks": (lambda x: F.relu6(x) + F.hardswish(x) + x.clamp(0, 3) + x.fmax(x * 0), torch.arange(-4.0, 8)),
    "ties": (torch.median, torch.tensor([1.0, 1, 1, 0, 2])),
    "no rule": (lambda x: torch.linalg.matrix_exp(x / 3).sin(), (6, 6)),
    "no rule, in place": (lambda x: x.abs().add_(1).igamma_(torch.tensor(2.0)).detach() + x, (9,)),
    "lazy conjugates": (lambda x: torch.fft.hfft2(x, dim=(0, 1, 2)), (5, 6, 7)),
    "eps by dtype": (lambda x: F.rms_norm(x / 1000, (32,)), (4, 32)),
    "bits": (lambda i, x: i.view(torch.float8_e4m3fn).float() * x, torch.arange(50, dtype=torch.uint8), (50,)),
}


@pytest.mark.filterwarnings("ignore:tcalc")
@pytest.mark.parametrize("name", OWN_REFERENCES)
def test_pytorch_passes_against_itself(name):
    function, *shapes = OWN_REFERENCES[name]
    inputs = [torch.randn(shape) if isinstance(shape, tuple) else shape for shape in shapes]
    tcalc.assert_correct(function, function, *inputs, backward=True)


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (lambda i, w: w[i], "padding_idx"),
        (lambda i, w: w[i], "scale_grad_by_freq"),
        (lambda x: torch.linalg.matrix_exp(x.T / 3).sin(), "no rule"),
        (lambda x: torch.linalg.matrix_exp(x / 3).sin() + 1e-3 * (x - x.detach()), "no rule"),
    ],
)
def test_a_wrong_kernel_still_fails(kernel, name):
    reference, *shapes = OWN_REFERENCES[name]
    inputs = [torch.randn(shape) if isinstance(shape, tuple) else shape for shape in shapes]
    with pytest.raises(AssertionError, match="wrong"):
        tcalc.assert_correct(kernel, reference, *inputs, backward=True)


@pytest.mark.parametrize("fault", ["value", "gradient"])
def test_a_faulty_rule_gives_no_verdict(monkeypatch, fault):
    def rule(input):
        right = tcalc.ops.registry.FUNCTIONS["tanh"].call(input)
        return right * 1.0001 if fault == "value" else right + (input - tcalc.ops.variables.detach(input)) / 1000

    def faulty(x):
        return (x.tanh() * 1.0001 if fault == "value" else x.tanh() + (x - x.detach()) / 1000) + 1

    rule.__annotations__["input"] = "Node"
    monkeypatch.setitem(TABLE, "torch.tanh", Entry(unlisted(rule, "tanh")))
    monkeypatch.setattr(pytorch, "entry_at", pytorch.entry_at.__wrapped__)
    x = torch.randn(64)
    tcalc.assert_correct(lambda x: x.tanh() + 1, lambda x: x.tanh() + 1, x, backward=True)
    with pytest.raises(AssertionError, match="wrong"):
        tcalc.assert_correct(faulty, lambda x: x.tanh() + 1, x, backward=True)
    if fault == "value":
        with pytest.raises(tcalc.TcalcError, match=r"aten\.tanh at test_holding\.py"):
            tcalc.from_torch(lambda x: x.tanh(), x)


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return gradient


def hooked(x):
    y = x * 1
    if y.requires_grad:
        y.register_hook(lambda gradient: gradient * 1.001)
    return y


def always_hooked(x):
    y = x.requires_grad_() * 1
    y.register_hook(torch.neg)
    return y


class Cached(torch.nn.Module):
    def __init__(self, step=torch.clone):
        super().__init__()
        self.keys, self.step = torch.ones(1), step

    def forward(self, x):
        self.keys = torch.cat([self.keys, x.detach()])
        return self.step(x) * self.keys.sum()


def with_own_generator(x, generator=torch.Generator()):  # noqa: B008
    return Rounded.apply(x) * torch.rand(64, generator=generator)


def reassigned(x):
    y = x * 1
    y.data = y.data.round()
    return y


def through_a_pointer(x):
    y = torch.zeros(x.shape)
    y.numpy()[0] = 1
    return x + y


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        (Rounded.apply, "autograd.Function"),
        (lambda x: F.dropout(Rounded.apply(x)), "autograd.Function"),
        (Cached(Rounded.apply), "autograd.Function"),
        (with_own_generator, "cannot be run again"),
        (hooked, "a hook"),
        (always_hooked, "a hook"),
        (reassigned, "data"),
        (through_a_pointer, "pointer"),
    ],
)
@pytest.mark.filterwarnings("ignore:tcalc")
def test_what_a_trace_cannot_see_is_refused(reference, words):
    with pytest.raises(tcalc.TcalcError, match=words):
        tcalc.assert_correct(lambda x: x * 1, reference, torch.randn(64), backward=True)


def test_a_module_with_a_cache_advances_once_for_each_check():
    kernel, reference = Cached(), Cached()
    for _ in range(3):
        tcalc.assert_correct(kernel, reference, torch.randn(8), backward=True)
    assert len(reference.keys) == 25


def test_a_program_says_that_it_lacks_a_backward_of_the_user():
    with pytest.warns(RuntimeWarning, match=r"not those of an autograd\.Function"):
        tcalc.from_torch(Rounded.apply, torch.ones(2))


def test_no_program_is_written_whose_gradient_would_be_wrong():
    def slope(x):
        y = F.batch_norm(x.requires_grad_(), None, None, training=True)
        return torch.autograd.grad(y.sin().sum(), x, create_graph=True)[0]

    with pytest.raises(tcalc.TcalcError, match="batch_norm_backward"):
        tcalc.from_torch(slope, torch.randn(5, 3))


def test_an_error_names_the_module_and_the_line():
    class Odd(torch.nn.Module):
        def forward(self, x):
            return torch.special.zeta(x, 2)

    with pytest.raises(tcalc.TcalcError, match=r"special_zeta in 1\.0 at test_holding.py:\d+"):
        tcalc.from_torch(torch.nn.Sequential(torch.nn.Identity(), torch.nn.Sequential(Odd())), torch.ones(2) * 3)


def test_an_error_that_pytorch_has_too_is_not_called_wrong():
    x = torch.linspace(-8.9, -0.1, 45)
    x = x[(x - x.round()).abs() > 0.01]
    assert "own run" in str(tcalc.check(lambda x: x.polygamma(1), (x,), x.polygamma(1)))
    assert tcalc.check(lambda x: x.polygamma(1), (x,), x.polygamma(1))
    assert tcalc.check(lambda x: x.polygamma(1), (x,), x.polygamma(1) * 1.001).verdict == "wrong"


@pytest.mark.parametrize("way", ["closure", "renamed"])
def test_the_gradient_of_a_parameter_is_checked_under_any_name(way):
    reference, x = torch.nn.Linear(16, 4, bias=False), torch.randn(8, 16)

    class Port(torch.nn.Module):
        def __init__(self, slope):
            super().__init__()
            self.w, self.slope = torch.nn.Parameter(reference.weight.detach().clone()), slope

        def forward(self, x, w=None):
            w = self.w if w is None else w
            return x @ (w.detach() + self.slope * (w - w.detach())).T

    def kernel(slope):
        return Port(slope) if way == "renamed" else lambda x: Port(slope)(x, reference.weight)

    tcalc.assert_correct(kernel(1), reference, x, backward=True)
    with pytest.raises(AssertionError, match="grad_weight: wrong"):
        tcalc.assert_correct(kernel(-7), reference, x, backward=True)
    with pytest.warns(RuntimeWarning, match="untested.*grad_weight"):
        tcalc.assert_correct(lambda x: x @ reference.weight.detach().T, reference, x, backward=True)


@pytest.mark.parametrize("reference", [lambda x: (x + 1, x * 2), "(x + 1, x * 2)"])
def test_a_kernel_must_give_every_result(reference):
    with pytest.raises(tcalc.TcalcError, match="a result 'out_1'"):
        tcalc.assert_correct(lambda x: {"out_0": x + 1}, reference, torch.randn(4))


@pytest.mark.parametrize(
    "reference",
    [
        lambda table, ids: table[ids].mean(1),
        lambda table, ids: table.new_zeros(3).index_put((ids,), table[ids.sort().values, 0], accumulate=True),
    ],
)
def test_atomic_additions_are_not_taken_for_a_hook_or_a_pointer(reference):
    table, ids = torch.randn(3, 3), torch.randint(3, (3, 66001))
    for _ in range(3):
        tcalc.assert_correct(
            lambda table, ids: reference(table.double(), ids).float(), reference, table, ids, backward=True
        )
    assert not torch.are_deterministic_algorithms_enabled()
