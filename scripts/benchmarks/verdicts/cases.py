"""Kernels in PyTorch for the benchmark of verdicts: honest ones, and faults of the kinds that real kernels have had."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional as nn

Kernel = Callable[..., Any]

_BLOCK = """h = layer_norm(x, 32)
scores = (h @ w[{0}, 0]) @ (h @ w[{0}, 1]).T / sqrt(32)
x = x + softmax(where(tril(ones((16, 16))), scores, -inf)) @ (h @ w[{0}, 2]) @ w[{0}, 3]
x = x + gelu(layer_norm(x, 32) @ w[{0}, 4]) @ w[{0}, 5]
"""


class Case(NamedTuple):
    program: str
    shapes: Mapping[str, tuple[Any, ...]]
    """Of each input, which is standard normal. A float at the end scales it."""
    honest: tuple[Kernel, ...]
    gross: Mapping[str, Kernel]
    """Faults that change the result, or a part of it, by a good share of its size."""
    subtle: Mapping[str, Kernel]
    """Faults of a few percent."""
    backward: str = ""
    """The input whose gradient is checked too."""


def rms_norm(x: Any, w: Any, eps: float = 1e-6, share: float = 1) -> Any:
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) * share + eps) * w


def layer_norm(x: Any, w: Any, b: Any, ddof: int = 0, centres: int = 1) -> Any:
    centred = x - centres * x.mean(-1, keepdim=True)
    return centred / torch.sqrt((centred * centred).sum(-1, keepdim=True) / (x.shape[-1] - ddof) + 1e-5) * w + b


def attention(q: Any, k: Any, v: Any, scale: float = 1, ahead: int = 0) -> Any:
    scores = q @ k.mT * (scale * q.shape[-1] ** -0.5)
    return scores.masked_fill(~torch.ones(scores.shape[-2:], dtype=torch.bool).tril(ahead), -torch.inf).softmax(-1) @ v


def online_attention(q: Any, k: Any, v: Any, rescales: bool = True) -> Any:
    """As FlashAttention: statistics in float32, and probabilities rounded before their product."""
    peak, total, out = torch.full((*q.shape[:-1], 1), -1e30), torch.zeros(()), torch.zeros(())
    for start in range(0, k.shape[-2], 8):
        scores = q.float() @ k[..., start : start + 8, :].float().mT * q.shape[-1] ** -0.5
        scores = scores.masked_fill(torch.arange(start, start + 8) > torch.arange(q.shape[-2])[:, None], -1e30)
        higher = torch.maximum(peak, scores.detach().amax(-1, keepdim=True))
        terms, decay, peak = (scores - higher).exp(), (peak - higher).exp(), higher
        total = total * decay + terms.sum(-1, keepdim=True)
        out = out * (decay if rescales else 1) + terms.to(v.dtype).float() @ v[..., start : start + 8, :].float()
    return (out / total).to(q.dtype)


def rotary(x: Any, angles: Any, turn: float = 1) -> Any:
    (a, b), cos, sin = x.chunk(2, -1), angles.cos(), (turn * angles).sin()
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def transformer(x: Any, w: Any, flipped: int = -1, skipped: int = -1, ahead: int = 0, scale: float = 1) -> Any:
    width = x.shape[-1]
    for layer, (q, k, v, out, up, down) in enumerate(w):
        h = nn.layer_norm(x, (width,))
        x = x + attention(h @ q, h @ k, h @ v, scale, ahead) @ (out.T if layer == flipped else out)
        x = x + nn.gelu(nn.layer_norm(x, (width,)) @ up) @ down * (layer != skipped)
    return x


def _transformer(layers: int) -> Case:
    program = "".join(_BLOCK.format(layer) for layer in range(layers)) + "x"
    gross = {"transposed": partial(transformer, flipped=layers // 2), "peeks ahead": partial(transformer, ahead=1)}
    gross["last MLP skipped"] = partial(transformer, skipped=layers - 1)
    subtle = {"scale 20% off": partial(transformer, scale=1.2)}
    return Case(program, {"x": (16, 32), "w": (layers, 6, 32, 32, 0.12)}, (transformer,), gross, subtle, "x")


def _keeping(x: Any, part: Any, dim: int = -1) -> Any:
    """x with zeros outside a range."""
    kept = torch.zeros(x.shape[dim], dtype=x.dtype)
    kept[part] = 1
    return (x.transpose(dim, -1) * kept).transpose(dim, -1)


def _truncated(x: Any, like: Any) -> Any:
    """Rounded towards zero, to the dtype that the kernel stores."""
    nearest = x.to(like)
    return torch.where(nearest.abs() > x.abs(), torch.nextafter(nearest, torch.zeros_like(nearest)), nearest)


def cases(dtype: Any) -> dict[str, Case]:
    rows, vector, head = (24, 136), (136,), (2, 32, 16)
    return {
        "product": Case(
            "x * y",
            {"x": rows, "y": rows},
            (torch.mul,),
            {"tail unwritten": lambda x, y: _keeping(x * y, slice(128))},
            {"truncates": lambda x, y: _truncated(x.double() * y.double(), dtype)},
        ),
        "gelu": Case(
            "gelu(x)",
            {"x": (*rows, 2.0)},
            (nn.gelu, lambda x: 0.5 * x * (1 + torch.erf(x * 0.5**0.5))),
            {"silu": nn.silu},
            {"quick gelu": lambda x: x * torch.sigmoid(1.702 * x)},
            "x",
        ),
        "swiglu": Case(
            "silu(x) * y",
            {"x": (*rows, 2.0), "y": rows},
            (lambda x, y: nn.silu(x) * y, lambda x, y: x * y * torch.sigmoid(x)),
            {"swapped": lambda x, y: nn.silu(y) * x},
            {"gate 5% steep": lambda x, y: x * torch.sigmoid(1.05 * x) * y},
            "x",
        ),
        "adam": Case(
            "p - 0.1 * (0.9*m + 0.1*g) / (sqrt(0.99*v^2 + 0.01*g^2) + 1e-3)",
            {"p": rows, "m": rows, "v": rows, "g": rows},
            (lambda p, m, v, g: p.addcdiv(m.lerp(g, 0.1), (v * v).lerp(g * g, 0.01).sqrt() + 1e-3, value=-0.1),),
            {"old moment": lambda p, m, v, g: p - 0.1 * m / (v.abs() + 1e-3)},
            {
                "eps in the root": lambda p, m, v, g: (
                    p - 0.1 * m.lerp(g, 0.1) / ((v * v).lerp(g * g, 0.01) + 1e-3).sqrt()
                )
            },
        ),
        "sum": Case(
            "sum(x * x, axis=0)",
            {"x": (300, 40)},
            (lambda x: (x * x).sum(0), lambda x: (x * x).float().cumsum(0)[-1]),
            {"last block dropped": lambda x: (x * x)[:256].sum(0)},
            {"four rows dropped": lambda x: (x * x)[:-4].sum(0)},
        ),
        "cumsum": Case(
            "cumsum(x, axis=1)",
            {"x": rows},
            (lambda x: x.cumsum(1),),
            {"carry lost": lambda x: torch.cat([part.cumsum(1) for part in x.split(64, 1)], 1)},
            {"exclusive": lambda x: x.cumsum(1) - x},
            "x",
        ),
        "softmax": Case(
            "softmax(x)",
            {"x": (*rows, 2.0)},
            (lambda x: x.softmax(-1), lambda x: (terms := (x - x.amax(-1, True).detach()).exp()) / terms.sum(-1, True)),
            {"other axis": lambda x: x.softmax(0)},
            {"tail not summed": lambda x: x.exp() / x[:, :128].exp().sum(-1, True)},
            "x",
        ),
        "log_softmax": Case(
            "log_softmax(x)",
            {"x": (*rows, 2.0)},
            (lambda x: x.log_softmax(-1),),
            {"base 2": lambda x: x.log_softmax(-1) * 1.4427},
            {"temperature": lambda x: (x * 1.03).log_softmax(-1)},
            "x",
        ),
        "rms_norm": Case(
            "x * rsqrt(mean(x^2, axis=-1, keepdims=True) + 1e-6) * w",
            {"x": (*rows, 0.05), "w": vector},
            (rms_norm, lambda x, w: nn.rms_norm(x, vector, w, 1e-6)),
            {"one plus w": lambda x, w: rms_norm(x, 1 + w)},
            {"eps 1e-4": partial(rms_norm, eps=1e-4), "divides by 128": partial(rms_norm, share=136 / 128)},
            "x",
        ),
        "layer_norm": Case(
            "layer_norm(x, 24, w, b)",
            {"x": (96, 24), "w": (24,), "b": (24,)},
            (layer_norm, lambda x, w, b: nn.layer_norm(x, (24,), w, b)),
            {"not centred": partial(layer_norm, centres=0)},
            {"unbiased variance": partial(layer_norm, ddof=1)},
            "w",
        ),
        "linear": Case(
            "x @ w.T + b",
            {"x": (24, 520), "w": (40, 520), "b": (40,)},
            (
                nn.linear,
                lambda x, w, b: sum(p @ q.T for p, q in zip(x.split(130, 1), w.split(130, 1), strict=True)) + b,
            ),
            {"a tile unwritten": lambda x, w, b: _keeping(nn.linear(x, w, b), slice(32))},
            {"one term dropped": lambda x, w, b: nn.linear(_keeping(x, slice(-1)), w, b)},
            "w",
        ),
        "relu MLP": Case(
            "relu(x @ a) @ b",
            {"x": (24, 48), "a": (48, 96, 0.15), "b": (96, 32, 0.1)},
            (lambda x, a, b: (x @ a).relu() @ b,),
            {"gelu": lambda x, a, b: nn.gelu(x @ a) @ b},
            {"leaks 3%": lambda x, a, b: nn.leaky_relu(x @ a, 0.03) @ b},
            "x",
        ),
        "maximum": Case(
            "max(x * y, axis=1)",
            {"x": (136, 24), "y": (136, 24)},
            (lambda x, y: (x * y).amax(1), lambda x, y: (x * y).max(1).values),
            {"last skipped": lambda x, y: (x * y)[:, :-1].amax(1)},
            {},
            "x",
        ),
        "quantise": Case(
            "s = max(abs(x), axis=1, keepdims=True) / 7; round(x / s) * s",
            {"x": rows},
            (lambda x: (x / (s := x.abs().amax(1, True) / 7)).round() * s,),
            {"floors": lambda x: (x / (s := x.abs().amax(1, True) / 7)).floor() * s},
            {"7.2 levels": lambda x: (x / (s := x.abs().amax(1, True) / 7.2)).round() * s},
        ),
        "rotary": Case(
            "a = x[..., :8]; b = x[..., 8:]; concatenate([a*cos(t) - b*sin(t), a*sin(t) + b*cos(t)], -1)",
            {"x": head, "t": (32, 8)},
            (lambda x, t: rotary(x, t),),
            {"turns back": lambda x, t: rotary(x, t, -1)},
            {"angle 3% off": lambda x, t: rotary(x, t * 1.03)},
            "x",
        ),
        "attention": Case(
            "softmax(where(tril(ones((32, 32))), q @ swapaxes(k, -1, -2) / 4, -inf)) @ v",
            {"q": head, "k": head, "v": head},
            (
                attention,
                online_attention,
                lambda q, k, v: nn.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0],
            ),
            {
                "peeks ahead": partial(attention, ahead=1),
                "no rescaling": partial(online_attention, rescales=False),
                "a head zeroed": lambda q, k, v: _keeping(attention(q, k, v), slice(1), 0),
            },
            {"scale 5% off": partial(attention, scale=1.05)},
            "k",
        ),
        **{f"{layers} layers": _transformer(layers) for layers in (2, 6, 12)},
    }
