"""PyTorch's operators, each with its plain formula and an example."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import rand, randn


def rows():
    return (randn(8, 64),)


def pair():
    return randn(8, 64), randn(8, 64)


def heads():
    return tuple(randn(2, 2, 24, 16) for _ in range(3))


def lower(rows, columns):
    return torch.ones(rows, columns, dtype=torch.bool).tril()


def sigmoid(x):
    return 1 / (1 + (-x).exp())


def softmax(x):
    e = (x - x.amax(-1, keepdim=True).detach()).exp()
    return e / e.sum(-1, keepdim=True)


def logsumexp(x):
    top = x.amax(-1, keepdim=True).detach()
    return (x - top).exp().sum(-1, keepdim=True).log() + top


def standardised(x, axes):
    centred = x - x.mean(axes, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(axes, keepdim=True) + 1e-5)


def variance(x):
    centred = x - x.mean(-1, keepdim=True)
    return (centred * centred).sum(-1) / (x.shape[-1] - 1)


def attention(q, k, v, mask=None):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return softmax(scores if mask is None else scores.masked_fill(~mask, -math.inf)) @ v


OPERATORS = {
    "softmax": (lambda x: x.softmax(-1), softmax, rows),
    "log_softmax": (lambda x: x.log_softmax(-1), lambda x: x - logsumexp(x), rows),
    "logsumexp": (lambda x: x.logsumexp(-1), lambda x: logsumexp(x)[..., 0], rows),
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, x.shape[-1:], w, b),
        lambda x, w, b: standardised(x, -1) * w + b,
        lambda: (randn(8, 64), randn(64), randn(64)),
    ),
    "rms_norm": (
        lambda x, w: F.rms_norm(x, x.shape[-1:], w, 1e-6),
        lambda x, w: x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * w,
        lambda: (randn(8, 64), randn(64)),
    ),
    "group_norm": (
        lambda x: F.group_norm(x, 2),
        lambda x: standardised(x.reshape(len(x), 2, -1), -1).reshape(x.shape) if x.shape[1] % 2 == 0 else None,
        lambda: (randn(3, 8, 6, 10),),
    ),
    "batch_norm": (
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: standardised(x, [0, *range(2, x.ndim)]),
        lambda: (randn(6, 8, 10),),
    ),
    "instance_norm": (F.instance_norm, lambda x: standardised(x, list(range(2, x.ndim))), lambda: (randn(3, 4, 20),)),
    "normalize": (
        lambda x: F.normalize(x, dim=-1),
        lambda x: x / (x * x).sum(-1, keepdim=True).sqrt().clamp(min=1e-12),
        rows,
    ),
    "gelu": (F.gelu, lambda x: 0.5 * x * (1 + torch.erf(x / math.sqrt(2))), rows),
    "gelu_tanh": (
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
        rows,
    ),
    "silu": (F.silu, lambda x: x * sigmoid(x), rows),
    "sigmoid": (torch.sigmoid, sigmoid, rows),
    "softplus": (F.softplus, lambda x: x.exp().log1p(), rows),
    "mish": (F.mish, lambda x: x * x.exp().log1p().tanh(), rows),
    "elu": (F.elu, lambda x: torch.where(x > 0, x, x.expm1()), rows),
    "leaky_relu": (F.leaky_relu, lambda x: torch.where(x > 0, x, 0.01 * x), rows),
    "hardswish": (F.hardswish, lambda x: x * (x + 3).clamp(0, 6) / 6, rows),
    "logsigmoid": (F.logsigmoid, lambda x: -(-x).exp().log1p(), rows),
    "glu": (F.glu, lambda x: x[..., : x.shape[-1] // 2] * sigmoid(x[..., x.shape[-1] // 2 :]), rows),
    "softsign": (F.softsign, lambda x: x / (1 + x.abs()), rows),
    "logaddexp": (torch.logaddexp, lambda x, y: (x.exp() + y.exp()).log(), pair),
    "hypot": (torch.hypot, lambda x, y: (x * x + y * y).sqrt(), pair),
    "lerp": (lambda x, y: torch.lerp(x, y, 0.3), lambda x, y: x + 0.3 * (y - x), pair),
    "addcmul": (lambda x, y: torch.addcmul(x, x, y, value=2), lambda x, y: x + 2 * x * y, pair),
    "logit": (torch.logit, lambda x: (x / (1 - x)).log(), lambda: (rand(8, 64) * 0.9 + 0.05,)),
    "var": (lambda x: x.var(-1), variance, rows),
    "std": (lambda x: x.std(-1), lambda x: variance(x).sqrt(), rows),
    "mean": (lambda x: x.mean(0), lambda x: x.sum(0) / len(x), rows),
    "norm": (lambda x: torch.linalg.vector_norm(x, dim=-1), lambda x: (x * x).sum(-1).sqrt(), rows),
    "cumsum": (
        lambda x: x.cumsum(-1),
        lambda x: torch.where(lower(x.shape[-1], x.shape[-1]), x[..., None, :], 0).sum(-1),
        lambda: (randn(8, 24),),
    ),
    "logcumsumexp": (lambda x: x.logcumsumexp(-1), lambda x: x.exp().cumsum(-1).log(), rows),
    "max": (lambda x: x.max(-1).values, lambda x: x.amax(-1), rows),
    "topk": (lambda x: x.topk(3).values, lambda x: x.sort(-1, descending=True).values[..., :3], rows),
    "cosine": (
        lambda x, y: F.cosine_similarity(x, y, -1),
        lambda x, y: (
            (x * y).sum(-1) / ((x * x).sum(-1).sqrt().clamp(min=1e-8) * (y * y).sum(-1).sqrt().clamp(min=1e-8))
        ),
        pair,
    ),
    "cdist": (
        torch.cdist,
        lambda x, y: (x[..., :, None, :] - y[..., None, :, :]).square().sum(-1).sqrt(),
        lambda: (randn(8, 16), randn(12, 16)),
    ),
    "linear": (
        F.linear,
        lambda x, w, b: (x[..., None, :] * w).sum(-1) + b,
        lambda: (randn(8, 32), randn(16, 32), randn(16)),
    ),
    "bmm": (torch.bmm, lambda a, b: (a[..., None] * b[:, None]).sum(2), lambda: (randn(3, 8, 32), randn(3, 32, 16))),
    "conv1d": (
        F.conv1d,
        lambda x, w: torch.einsum("nclk,ock->nol", x.unfold(2, w.shape[2], 1), w),
        lambda: (randn(2, 4, 32), randn(6, 4, 3)),
    ),
    "conv2d": (
        F.conv2d,
        lambda x, w: torch.einsum("nchwij,ocij->nohw", x.unfold(2, w.shape[2], 1).unfold(3, w.shape[3], 1), w),
        lambda: (randn(2, 4, 10, 12), randn(6, 4, 3, 3)),
    ),
    "avg_pool2d": (
        lambda x: F.avg_pool2d(x, 2),
        lambda x: x.unfold(-2, 2, 2).unfold(-2, 2, 2).mean((-1, -2)),
        lambda: (randn(2, 3, 8, 12),),
    ),
    "max_pool2d": (
        lambda x: F.max_pool2d(x, 2),
        lambda x: x.unfold(-2, 2, 2).unfold(-2, 2, 2).amax((-1, -2)),
        lambda: (randn(2, 3, 8, 12),),
    ),
    "upsample": (
        lambda x: F.interpolate(x, scale_factor=2),
        lambda x: x.repeat_interleave(2, 2).repeat_interleave(2, 3) if x.ndim == 4 else None,
        lambda: (randn(2, 3, 8, 12),),
    ),
    "sdpa": (F.scaled_dot_product_attention, attention, heads),
    "sdpa_causal": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        lambda q, k, v: attention(q, k, v, lower(q.shape[-2], k.shape[-2])),
        heads,
    ),
    "embedding": (
        lambda t, i: F.embedding(i, t),
        lambda t, i: t[i],
        lambda: (randn(50, 16), torch.randint(50, (4, 8))),
    ),
    "embedding_bag": (
        lambda t, i: F.embedding_bag(i, t),
        lambda t, i: t[i].mean(1),
        lambda: (randn(50, 16), torch.randint(50, (4, 8))),
    ),
    "index_add": (
        lambda x, i, s: x.index_add(0, i, s),
        lambda x, i, s: x + (i == torch.arange(len(x))[:, None]).to(x.dtype) @ s,
        lambda: (randn(20, 16), torch.randint(20, (30,)), randn(30, 16)),
    ),
    "cross_entropy": (
        lambda z, t: F.cross_entropy(z, t, reduction="none"),
        lambda z, t: (logsumexp(z) - z.gather(-1, t[:, None]))[:, 0],
        lambda: (randn(16, 40), torch.randint(40, (16,))),
    ),
    "bce_logits": (
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none"),
        lambda x, y: (1 - y) * x + (-x).exp().log1p(),
        lambda: (randn(8, 64), rand(8, 64)),
    ),
    "kl_div": (
        lambda x, y: F.kl_div(x, y, reduction="none"),
        lambda x, y: y * (y.log() - x),
        lambda: (randn(8, 64), rand(8, 64)),
    ),
    "mse": (F.mse_loss, lambda x, y: (x - y).square().mean(), pair),
    "huber": (
        lambda x, y: F.huber_loss(x, y, reduction="none"),
        lambda x, y: torch.where((x - y).abs() < 1, 0.5 * (x - y) ** 2, (x - y).abs() - 0.5),
        pair,
    ),
    "prod": (lambda x: x.prod(-1), lambda x: x.cumprod(-1)[..., -1], lambda: (randn(8, 6),)),
}
