"""PyTorch's spelling gets PyTorch's values, dtypes and gradients, or an error."""

import numpy as np
import pytest
import torch

from tcalc import TcalcError
from tests.interpreter.pasting import assert_same, in_python, in_tcalc, inputs, short, snippets

AS_IN_PYTORCH = """
x = torch.arange(12).view(3, 4).float()
x.mean(1), x.std(), x.var(0), x.t().contiguous().view(-1)

X.transpose(1, 2) @ X

A.transpose(0, 1)

X.size(), X.size(-1), X.dim(), X.numel(), X.shape[-1] ** -0.5

b, t, c = X.size()
X.view(b, t, 2, c // 2).transpose(1, 2)

q, k = X.split(4, dim=2)
q * k

att = X @ X.transpose(-2, -1) * (1.0 / math.sqrt(X.size(-1)))
mask = torch.tril(torch.ones(5, 5)).view(1, 5, 5)
att = att.masked_fill(mask == 0, float('-inf'))
F.softmax(att, dim=-1) @ X

m = torch.full((5, 5), float("-inf"))
torch.triu(m, diagonal=1)

m = torch.ones(5, 5, dtype=torch.bool, device=X.device).triu(1)
A.masked_fill(m, -torch.inf).softmax(-1)

X * torch.rsqrt(X.pow(2).mean(-1, keepdim=True) + 1e-6)

fr = 1.0 / (10000 ** (torch.arange(0, 8, 2)[:4].float() / 8))
f = torch.outer(torch.arange(5), fr)
c = torch.polar(torch.ones_like(f), f)
torch.view_as_real(torch.view_as_complex(X.float().reshape(*X.shape[:-1], -1, 2)) * c).flatten(2)

X[:, :, None, :].expand(2, 5, 3, 8).reshape(2, 15, 8)

torch.repeat_interleave(X, 2, dim=1), X.repeat_interleave(2, 1), X.repeat(1, 2, 1), v.repeat(2), v.repeat(2, 1)

A.max(1).values, A.max(1)[1], A.min(dim=0).indices, A.max(), torch.max(A, A.T), A.argmax(1), A.argmax()

A.sort(1).values, A.sort(descending=True)[1], A.argsort(dim=1, descending=True), torch.argsort(v)

A.argsort(1, True)

torch.kthvalue(v, 3).values

v.median(), A.median(1).values, v.quantile(0.3)

A.norm(), A.norm(dim=1), A.norm(p=1), A.norm(2, 1), torch.linalg.norm(A, dim=1), torch.norm(A, p='fro')

A.gather(1, n[:5].view(5, 1)), A.index_select(0, n[:3]), A.masked_select(A > 0)

torch.zeros(5, 5, dtype=torch.float64).scatter(1, n[:5].view(5, 1), 1.0)

torch.zeros(5, dtype=torch.float64).scatter_add(0, n[:12], v)

z = torch.zeros(5, 5)
z.scatter_(1, n[:5].unsqueeze(1), 1)
z

z = torch.zeros(5, dtype=torch.float64)
z.index_add_(0, n[:12], v)
z

z = A.clone()
z.masked_fill_(z > 0, 0)
z

z = A.clone()
z.mul_(2).add_(1)
z.clamp_(0, 1)
z

z = A.clone().mul_(2).add_(A, alpha=2)
z

torch.add(v, u, alpha=2), torch.addcmul(v, u, u, value=0.5), torch.lerp(v, u, 0.3)

torch.addmm(A, A, A), torch.baddbmm(X @ X.mT, X, X.mT, beta=0.5)

torch.div(n, 2, rounding_mode='floor'), torch.div(v, u, rounding_mode='trunc')

torch.where(v > 0, v, 0.0), torch.where(v > 0)[0], v.where(u > 0, u)

torch.einsum('btd,de->bte', X, W), torch.einsum('bij,bkj->bik', [X, X])

(X.flatten(1), X.flatten(), X.flatten(0, 1), X.unflatten(-1, (2, 4)), X.squeeze(), X.unsqueeze(-1).squeeze(-1),
 X.squeeze(0))

(X.permute(0, 2, 1), X.permute((2,0,1)), X.movedim(0, -1), X.flip(1), X.flip([0, 1]), X.roll(1, 1),
 torch.roll(X, shifts=1, dims=2))

X.unbind(1), X.narrow(1, 1, 2), X.select(1, 0)

v.unfold(0, 4, 2)

torch.cdist(B, B[:3] + 1)

torch.diag(v), torch.diag_embed(B), A.diagonal(dim1=-2, dim2=-1), torch.trace(A), A.diag()

(torch.eye(3) * 2, torch.linspace(0, 1, 5), torch.arange(1, 10, 2), torch.zeros(2, 3), torch.ones((2, 3)),
 torch.tensor([[1, 2], [3, 4]]))

(torch.zeros(X.shape[0], X.shape[1], device=X.device, dtype=X.dtype), X.new_zeros(3), X.new_full((2,), 3.0),
 X.new_tensor([1, 2]))

(A.sum(0, keepdim=True), A.sum((0, 1)), A.mean(dim=[0, 1]), A.amax(1), A.amax(dim=1, keepdim=True),
 A.amax(1, True), A.prod(1))

(A > 0).any(1), (A > 0).all(dim=0), (A > 0).any(1, True), (A>0).sum(), (A > 0).float().mean(), A.argmax(1, True)

torch.var_mean(A, dim=1, unbiased=False)

A.var(-1, unbiased=False, keepdim=True), A.var(1, False), A.std(dim=1, correction=0), torch.var(A, 1)

torch.unique(n, return_counts=True), n.unique(), torch.bincount(n), n.bincount(minlength=7)

torch.nonzero(A > 1), (A > 1).nonzero(as_tuple=True), torch.count_nonzero(A > 0), (T > 0).count_nonzero(0, 1)

torch.clamp(v, min=0), v.clamp(-1, 1), v.clamp(max=0.5), v.clamp_min(0), v.clamp_max(0), v.clip(0)

v.abs().sqrt().log1p().exp().neg().reciprocal().sign(), v.round(), v.floor(), v.frac(), torch.round(v, decimals=2)

(torch.linalg.inv(A), torch.linalg.solve(A, v[:5]), torch.linalg.det(A), torch.linalg.cholesky(A @ A.T),
 A.inverse(), torch.logdet(A @ A.T))

torch.linalg.lstsq(B, v[:7, None]).solution

(torch.fft.rfft(v), torch.fft.fft(A, dim=0), torch.fft.irfft(torch.fft.rfft(v, n=16), n=16), torch.fft.fftfreq(8),
 torch.fft.fftshift(A, dim=0))

torch.linalg.solve(X[:, :2, :2], A[:2, :2]), torch.linalg.solve(A, W[:5]), torch.linalg.pinv(B), v.log().sgn()

torch.cov(B), torch.corrcoef(B)

torch.cross(B[:3,:3], A[:3,:3], dim=1)

torch.meshgrid(v[:2], u[:3], indexing='ij'), torch.meshgrid([v[:2], u[:3]], indexing='xy')

torch.searchsorted(v.sort().values, u, right=True), torch.bucketize(u, v.sort().values)

device = 'cuda' if torch.cuda.is_available() else 'cpu'
v.to(device).cpu().numpy()

v.sum().item() + float(v[0]) + int(n[0]), len(X), n.tolist()

v.size(0), v.ndim, v.is_floating_point(), v.element_size()

torch.tensor([1, 2, 3]) ** 2, torch.tensor([1, 2, 3]) // 2, torch.tensor(7) % 3, -n % 3, torch.fmod(-n, 3)

z = torch.zeros(3, 4)
z[:, 0::2] = torch.sin(A[:3, :2])
z[1] += 1
z

(torch.nn.functional.softmax(A, -1), torch.nn.functional.gelu(A), torch.special.expit(A), torch.erf(A),
 torch.xlogy(A.abs(), A.abs()), torch.logit(A.sigmoid()))

torch.tril_indices(3, 3), torch.triu_indices(3, 3, 1)

torch.broadcast_tensors(v[:, None], u)

torch.round(torch.tensor([0.5, 1.5, 2.5])), torch.sign(torch.tensor(float('nan')))

torch.ones(3, dtype=torch.uint8).sum() - 4

n / 2, n * 0.1, n.sqrt(), n * v[:1].half(), v.float() * u[0], torch.where(v > 0, 1, v.float()), torch.exp(n[0])

torch.hann_window(8), torch.hamming_window(5, False), torch.hann_window(1), torch.logspace(0, 1, 3), v.sgn()

torch.cummax(n, 0).indices, torch.tensor([1, float("nan"), 0, 5]).cummin(0).indices, A.shape == torch.Size([5, 5])

torch.testing.assert_close(A.float(), A.float() + 1e-6)
F.mse_loss(v.half(), u.half()), F.mish(v.half()), F.nll_loss(A, torch.full((5,), -100))

x = v.clone().requires_grad_()
torch.autograd.grad((x ** 3).sum(), x)[0], torch.autograd.grad([x.exp()][0], [x], u)[0]
"""
WITH_GRADIENTS = """
F.nll_loss(X, n[:16].view(2, 8), u[:5].abs(), ignore_index=1)
F.nll_loss(A, n[:5], reduction="none")
F.binary_cross_entropy(A.sigmoid(), A.T.sigmoid(), u[:5])
F.binary_cross_entropy_with_logits(A * 50, A.T.sigmoid(), pos_weight=u[:5].abs(), reduction="sum")
F.kl_div(A.log_softmax(1), A.T.softmax(1), reduction="batchmean") + F.kl_div(A, A.T, log_target=True, reduction="sum")
F.smooth_l1_loss(v, u, beta=0.5) + F.huber_loss(v, u, delta=0.5) + F.l1_loss(v, u) + F.mse_loss(v, u)
F.relu6(A * 5) + F.hardtanh(A) + F.hardswish(A * 4) + F.mish(A) + F.selu(A) + F.softsign(A)
F.softplus(A * 9, beta=2) + F.prelu(A, v[:5]) + F.pairwise_distance(A, A.T)
F.glu(X) + F.instance_norm(X)[..., :4]
F.embedding(n, W, padding_idx=2)
F.interpolate(X[None], scale_factor=1.7) + F.interpolate(X[None], size=(8, 13))
F.interpolate(X[None], size=[7, 5], mode="bilinear") + F.interpolate(X[None], (7, 5), None, "bilinear", True)
F.interpolate(X, scale_factor=1.3, mode="linear")
F.adaptive_avg_pool2d(X, (3, None)) + F.adaptive_avg_pool1d(X, 1).sum()
F.pixel_shuffle(X.view(1, 8, 2, 5), 2)
F.unfold(X[None], (2, 3), dilation=(2, 1), padding=1, stride=2)
torch.cummax(A, 1).values + torch.logcumsumexp(A, 0) + torch.dist(v, u, 3)
torch.block_diag(A, v) @ torch.block_diag(torch.linalg.solve_triangular(A, A.T, upper=True), u[:, None])
torch.linalg.multi_dot([A, A.T, v[:5]]) * torch.linalg.cond(A)
"""


def in_pytorch(text, **names):
    tensors = {name: torch.tensor(array) for name, array in inputs().items()}
    return in_python(text, tensors | names | {"torch": torch, "F": torch.nn.functional})


@pytest.mark.parametrize("text", snippets(AS_IN_PYTORCH), ids=short)
def test_as_in_pytorch(text):
    (got, notes), want = in_tcalc(f"import torch\n{text}"), in_pytorch(text)
    assert_same(got, want)
    assert not notes
    for ours, theirs in zip(got, want, strict=True) if isinstance(got, tuple) else [(got, want)]:
        assert not torch.is_tensor(theirs) or ours.dtype == theirs.numpy().dtype


@pytest.mark.parametrize("text", WITH_GRADIENTS.strip().split("\n"), ids=short)
def test_values_and_gradients(text):
    leaves = {name: torch.tensor(x, requires_grad=True) for name, x in inputs().items() if name in "AXWv"}
    want = in_pytorch(text, **leaves)
    want.sin().sum().backward()
    used = {name: leaf.grad for name, leaf in leaves.items() if leaf.grad is not None}
    got, notes = in_tcalc(f"import torch\ny = {text}\nloss = y.sin()\ny, {', '.join(f'grad(loss, {x})' for x in used)}")
    assert_same(got, (want, *used.values()))
    assert not notes


@pytest.mark.parametrize(
    "text",
    [
        "A.std(dim=0)",
        "A.max(dim=0)",
        "A.unsqueeze(0).var()",
        "T.transpose(0, 1)",
        "v.split(5)",
        "v.abs().std()",
        "v.median()",
    ],
)
def test_one_call_can_show_that_pytorch_is_meant(text):
    assert_same(in_tcalc(text)[0], in_pytorch(text))


@pytest.mark.parametrize("text", ["A.svd()", "torch.exp(v).nanmedian()", "torch.gradient(v)"])
def test_never_numpys_meaning(text):
    with pytest.raises(TcalcError, match="PyTorch"):
        in_tcalc(text)


def test_gradients_through_changes_in_place():
    text = "z = A * 1\nz.masked_fill_(z > 1, 0).mul_(A.T)\nz[1].add_(A[2] ** 2)\n"
    text += "z.scatter_add_(1, n[:5, None], A[:, :1])\nz"
    leaf = torch.tensor(inputs()["A"], requires_grad=True)
    in_pytorch(text, A=leaf).square().sum().backward()
    np.testing.assert_allclose(in_tcalc(f"{text[:-1]}grad(z^2, A)")[0], leaf.grad, rtol=1e-12)
