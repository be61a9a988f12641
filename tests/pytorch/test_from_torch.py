"""The program that `from_torch` writes has PyTorch's values and gradients, and can be read."""

# ruff: noqa: E501

import copy
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

import tcalc


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def draw(*shapes):
    return [torch.randn(shape, dtype=torch.float64) if isinstance(shape, tuple) else shape for shape in shapes]


def assert_follows(function, *inputs, gradients=True):
    """The values, their dtypes, and the gradients of a weighted sum. The caller's tensors stay as they were."""
    before = copy.deepcopy((function, inputs))
    source, tensors = tcalc.from_torch(function, *inputs)
    torch.testing.assert_close(inputs, before[1], rtol=0, atol=0, equal_nan=True)
    if isinstance(function, nn.Module):
        torch.testing.assert_close(function.state_dict(), before[0].state_dict(), rtol=0, atol=0)
    leaves = [x.clone().requires_grad_(gradients and x.is_floating_point()) for x in inputs]
    wanted = [y for y in tree_leaves(before[0](*(x.clone() for x in leaves))) if y is not None]
    got = tcalc.evaluate(source, tensors, jit="never")
    for value, want in zip(got if isinstance(got, tuple) else (got,), wanted, strict=True):
        torch.testing.assert_close(torch.from_numpy(value), want.detach(), equal_nan=True)
    if not wanted[0].requires_grad or not leaves[0].requires_grad or wanted[0].is_complex():
        return
    upstream = torch.randn_like(wanted[0])
    *lines, last = source.splitlines()
    first = "results[0]" if len(wanted) > 1 else "results"
    lines += [f"results = {last}", f"grad({first}, {next(iter(tensors))}, upstream)"]
    gradient = tcalc.evaluate("\n".join(lines), {**tensors, "upstream": upstream}, jit="never")
    torch.testing.assert_close(torch.from_numpy(gradient), torch.autograd.grad(wanted[0], leaves[0], upstream)[0])


INDEX = torch.tensor([[0, 2, 2], [1, 0, 3]])
FUNCTIONS = {
    "arithmetic": (lambda x, y: torch.addcmul(x, x, y, value=2).lerp(y, 0.25) / y.abs().pow(1.5) - 3, (3, 4), (4,)),
    "rounded division": (lambda x, y: (torch.div(x, y, rounding_mode="trunc"), x.fmod(y), x % y), (9,), (9,)),
    "integers": (lambda i: (i / 2, i // -2, i.fmod(2), i << 2, (i * 1.5).long(), i.sum(), ~i), INDEX),
    "promotion": (lambda x: (x.int() + x.float(), x.half() * x[0].float(), (x > 0) + (x < 1), x.byte().sum()), (0.5 + torch.arange(5.0))),
    "activations": (lambda x: F.mish(x) + F.hardswish(x) + F.selu(x) + F.softplus(x, 2) + F.gelu(x, approximate="tanh"), (20,)),
    "statistics": (lambda x: (x.std(1), x.var(0, correction=0), x.median(1), x.logsumexp((0, 1)), x.norm(1, 1)), (4, 6)),
    "ties": (lambda x: x.round().add(x - x.detach()).max(1), (5, 9)),
    "sorts": (lambda x: (*x.topk(3), *x.sort(0, descending=True), *x.kthvalue(2)), (4, 6)),
    "scans": (lambda x: (x.logcumsumexp(0), x.cumprod(1), *x.round().cummax(1), *x.cummin(0)), (4, 6)),
    "views": (lambda x: x.permute(2, 0, 1).flatten(1).unfold(1, 3, 2)[::2, None].expand(-1, 2, -1, -1).flip(0), (2, 3, 4)),
    "joins": (lambda x: torch.cat([*x.chunk(2, 1)[::-1], x.roll(1, 0).repeat(1, 2)], 1), (3, 4)),
    "pads": (lambda x: F.pad(F.pad(F.pad(x, (2, 1), "reflect"), (1, 2), "circular"), (-1, 2), value=3), (2, 3, 5)),
    "gather": (lambda x, i: x.gather(1, i) + x[:, i[0]] + x[i % 2, i], (2, 4), INDEX),
    "scatter": (lambda x, i: x.scatter_add(1, i, x[:, :3] * 2) + x.scatter_reduce(1, i, x[:, 1:] * 3, "amax"), (2, 4), INDEX),
    "masks": (lambda x: x.masked_fill(x.tril() == 0, -torch.inf).softmax(-1)[x > -1], (5, 5)),
    "einsum": (lambda x, y: torch.einsum("...ij,...j->i", x, y), (2, 3, 4), (2, 4)),
    "products": (lambda x, y: torch.addbmm(x[0] @ y[0], x, y, alpha=2) + torch.cdist(x, y.mT).sum(0), (2, 3, 4), (2, 4, 3)),
    "experts": (lambda x, w, ends: torch._grouped_mm(x, w, ends), torch.randn(8, 4), torch.randn(3, 4, 4), torch.tensor([3, 3, 8]).int()),
    "solves": (lambda a, b: torch.cholesky_solve(b, torch.linalg.cholesky(a @ a.T)) + torch.linalg.solve_triangular(a, b, upper=True), (3, 3), (3, 2)),
    "one triangle": (lambda a: torch.linalg.eigvalsh(a) + torch.linalg.cholesky(a), torch.arange(1.0, 5).double().diag() + 0.5),
    "spectra": (lambda a: (torch.linalg.svd(a).S, torch.linalg.eigh(a + a.T)[0], *a.slogdet()), (4, 4)),
    "fourier": (lambda x: torch.fft.irfft(torch.fft.rfft2(x, norm="ortho") * 1j, n=7), (3, 6)),
    "sets": (lambda i: (*i.unique(return_counts=True), i.flatten().bincount(), torch.searchsorted(i.sort()[0], i)), INDEX),
    "attention": (lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True), (1, 4, 5, 8), (1, 2, 5, 8)),
    "resampling": (lambda x: F.interpolate(F.interpolate(x, size=(7, 5), mode="bilinear"), scale_factor=2), (1, 2, 4, 4)),
    "grid": (lambda x, grid: F.grid_sample(x, grid / 2, align_corners=False), (1, 2, 4, 4), (1, 3, 3, 2)),
    "patches": (lambda x: F.fold(F.unfold(x, 2), (4, 4), 2) + F.pixel_shuffle(x, 2).mean(), (1, 4, 4, 4)),
    "adaptive": (lambda k: (F.adaptive_avg_pool2d(k, (3, 2)), *F.adaptive_max_pool2d(k, (3, 4), True)), (2, 7, 5)),
    "its own gradient": (lambda x: torch.func.grad(lambda x: F.layer_norm(x, (4,)).sin().sum())(x), (3, 4)),
}  # fmt: skip


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operators(name):
    if name == "experts" and not hasattr(torch, "_grouped_mm"):
        pytest.skip("this PyTorch has no grouped product")
    function, *shapes = FUNCTIONS[name]
    assert_follows(function, *draw(*shapes))


def through_views(x):
    y = x * 1
    row, column = y[1], y.T[2]
    row.mul_(2)
    column += row[:3]
    y.view(-1)[::5] = 7
    y.diagonal().exp_()
    return y, row, column


def into_the_input(x):
    x[x > 0] *= 2
    x[:, 0].zero_()
    return x.relu_()


def into_a_buffer(x):
    out = torch.empty(3, 4, dtype=x.dtype)
    for at in range(3):
        out[at] = x[: at + 1].sum(0)
    return out.unsqueeze_(0).transpose_(1, 2)


def without_history(x):
    y = x.clone()
    with torch.no_grad():
        scale = x.abs().max()
        y[0].clamp_(min=0)
    return y * y / scale + x.detach()


@pytest.mark.parametrize("function", [through_views, into_the_input, into_a_buffer, without_history])
def test_writes_and_history(function):
    assert_follows(function, *draw((3, 4)))


@pytest.mark.parametrize("norm", [F.batch_norm, F.instance_norm])
def test_running_statistics_are_updated(norm):
    def step(x, mean, var):
        return norm(x, mean, var, None, None, True, 0.2), mean, var

    assert_follows(step, *draw((4, 3, 5), (3,), (3,)), gradients=False)


LABELS = torch.tensor([1, 0, 3])
MODULES = {
    "training": (lambda: nn.Sequential(nn.Conv1d(2, 4, 3, groups=2), nn.BatchNorm1d(4), nn.PReLU(4)), (3, 2, 8)),
    "evaluating": (lambda: nn.Sequential(nn.ConvTranspose2d(2, 4, 3, 2), nn.BatchNorm2d(4), nn.Dropout()).eval(), (2, 2, 3, 3)),
    "pools": (lambda: nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.LPPool2d(2, 2), nn.LocalResponseNorm(2)), (1, 3, 8, 8)),
    "lstm": (lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), (2, 3, 3)),
    "gru": (lambda: nn.GRU(3, 4), (3, 2, 3)),
    "rnn": (lambda: nn.RNN(3, 4, nonlinearity="relu"), (3, 3)),
    "cell": (lambda: nn.LSTMCell(3, 4), (2, 3)),
    "attention": (lambda: nn.MultiheadAttention(8, 2).eval(), (3, 2, 8), (4, 2, 8), (4, 2, 8)),
    "transformer": (lambda: nn.Transformer(8, 2, 1, 1, 8, batch_first=True).eval(), (2, 3, 8), (2, 4, 8)),
    "embedding": (lambda: nn.Sequential(nn.Embedding(4, 6), nn.RMSNorm(6), nn.GLU()), INDEX),
    "bag": (lambda: nn.EmbeddingBag(4, 3), INDEX),
    "bilinear": (lambda: nn.Bilinear(3, 4, 2), (5, 3), (5, 4)),
    "cross entropy": (lambda: nn.CrossEntropyLoss(torch.rand(4), ignore_index=0, label_smoothing=0.1), (3, 4), LABELS),
    "likelihood": (nn.NLLLoss, (3, 4), LABELS),
    "margin": (nn.MultiMarginLoss, (3, 4), LABELS),
    "logistic": (lambda: nn.BCEWithLogitsLoss(pos_weight=torch.rand(4)), (3, 4), (3, 4)),
    "divergence": (lambda: nn.KLDivLoss(reduction="batchmean", log_target=True), (3, 4), (3, 4)),
    "huber": (nn.HuberLoss, (3, 4), (3, 4)),
    "triplet": (nn.TripletMarginLoss, (3, 4), (3, 4), (3, 4)),
    "cosine": (nn.CosineEmbeddingLoss, (3, 4), (3, 4), torch.tensor([1, -1, 1])),
}  # fmt: skip


@pytest.mark.parametrize("name", MODULES)
def test_modules(name):
    make, *shapes = MODULES[name]
    assert_follows(make().double(), *draw(*shapes))


def test_the_program_reads_like_the_function():
    def rms_norm(x, weight):
        scale = torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)
        return x * scale * weight

    source, inputs = tcalc.from_torch(rms_norm, *draw((2, 3), (3,)))
    line = rms_norm.__code__.co_firstlineno
    assert list(inputs) == ["x", "weight"]
    assert source == (
        "import torch\n"
        f"scale = torch.rsqrt(torch.mean(x * x, dim=-1, keepdim=True) + 1e-06)  # test_from_torch.py:{line + 1}\n"
        f"x * scale * weight  # test_from_torch.py:{line + 2}\n"
    )


def test_an_input_may_be_named_like_a_function():
    assert_follows(lambda sum, mean: (sum - mean).mean(0) + sum.sum(), *draw((3, 4), (4,)))


@pytest.mark.parametrize(
    ("function", "note"),
    [(lambda x: x * 2 if x.sum() > 0 else x, "reads a tensor's value"), (lambda x: F.dropout(x), "random numbers")],
)
def test_what_holds_for_this_run_alone_is_noted(function, note):
    with pytest.warns(RuntimeWarning, match=note):
        tcalc.from_torch(function, torch.ones(4))


def test_dropout_is_computed_from_its_mask():
    x = torch.rand(50) + 1
    with pytest.warns(RuntimeWarning, match="random numbers"):
        source, inputs = tcalc.from_torch(lambda x: torch.native_dropout(x, 0.5, True)[0], x)
    assert set(tcalc.evaluate(source, {**inputs, "x": torch.ones(50)})) == {0, 2}


def test_a_plain_function_gets_no_note():
    with warnings.catch_warnings(action="error"):
        source, inputs = tcalc.from_torch(lambda x: x[: int(torch.tensor(2))] + 1, torch.ones(4))
    np.testing.assert_array_equal(tcalc.evaluate(source, inputs), [2, 2])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.special.zeta(x, 2), "operator aten.special_zeta"),
        (lambda x: torch.from_numpy(np.exp(x.numpy())), "another library"),
        (lambda x: 3, "must give PyTorch tensors"),
    ],
)
def test_what_cannot_be_followed_is_named(function, message):
    with pytest.raises(tcalc.TcalcError, match=message):
        tcalc.from_torch(function, torch.ones(4) * 2)
