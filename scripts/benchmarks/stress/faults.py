"""Kernels with the kinds of fault that get reported against real ones. Each is honest unless its `bug` is on."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import rand, randint, randn


class Twins(NamedTuple):
    kernel: Callable[..., Any]
    """Takes `bug`, a dict for its state, and the inputs."""
    reference: Callable[..., Any]
    example: Callable[[], tuple[Any, ...]]
    backward: bool

    def built(self, *, bug: bool) -> Callable[..., Any]:
        return functools.partial(self.kernel, bug, {})


FAULTS: dict[str, Twins] = {}


def fault(reference, example=lambda: (randn(8, 64),), backward=False):
    def register(kernel):
        FAULTS[kernel.__name__] = Twins(kernel, reference, example, backward)

    return register


def with_backward(forward, backward, *inputs):
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context, *inputs):
            context.inputs = [x.detach() for x in inputs]
            return forward(*context.inputs)

        @staticmethod
        def backward(context, dy):
            return backward(dy, *context.inputs)

    return Kernel.apply(*inputs)


def read(x, shape, strides):
    """From the address of x, as a pointer would. Beyond its allocation there are zeros."""
    memory = x.new_empty(0).set_(x.untyped_storage())
    reach = sum(n * stride for n, stride in zip(shape, strides, strict=True))
    return F.pad(memory, (0, reach + 1)).as_strided(shape, strides, x.storage_offset())


def padded(x, block, value=0.0):
    return F.pad(x, (0, -x.shape[-1] % block), value=value)


def rms_norm(x, w):
    return (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6) * w).to(x.dtype)


def attention(q, k, v, shift=0):
    is_seen = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril(shift)
    return F.scaled_dot_product_attention(q, k, v, is_seen)


def pair():
    return randn(8, 64), randn(8, 64)


def rows_and_weight(dtype=torch.float32):
    return randn(8, 64).to(dtype), randn(64).to(dtype)


def segment_sums(x, offsets):
    at = torch.arange(len(x))
    inside = (offsets[:-1, None] <= at) & (at < offsets[1:, None])
    return torch.where(inside[..., None], x, 0).sum(1)


@fault(lambda x: x.softmax(-1), lambda: (randn(8, 64).bfloat16(),))
def softmax_pads_with_zero(bug, state, x):
    return padded(x, 32, 0.0 if bug else -math.inf).softmax(-1)[..., : x.shape[-1]]


@fault(rms_norm, lambda: rows_and_weight(torch.bfloat16))
def mean_over_the_padded_row(bug, state, x, w):
    squares = (padded(x, 8) if bug else x).float().square()
    return (x * torch.rsqrt(squares.mean(-1, keepdim=True) + 1e-6) * w).to(x.dtype)


@fault(torch.matmul, lambda: (randn(16, 64), randn(64, 32)))
def split_k_drops_the_remainder(bug, state, a, b):
    k = a.shape[-1] // 4 * 4 if bug and a.shape[-1] > 1024 else a.shape[-1]
    return a[..., :k] @ b[..., :k, :]


@fault(torch.tanh)
def grid_of_65535_rows(bug, state, x):
    return torch.cat([x[:65535].tanh(), x[65535:] * 0]) if bug else x.tanh()


@fault(lambda x: x.cumsum(-1))
def scan_forgets_its_third_block(bug, state, x):
    sums = x.cumsum(-1)
    return torch.cat([sums[..., :512], x[..., 512:].cumsum(-1)], -1) if bug else sums


@fault(lambda x, w: x * w, rows_and_weight, backward=True)
def weight_gradient_skips_odd_rows(bug, state, x, w):
    def backward(dy, x, w):
        rows = len(x) // 2 * 2 if bug else len(x)
        return dy * w, (dy * x)[:rows].sum_to_size(w.shape)

    return with_backward(torch.mul, backward, x, w)


@fault(
    lambda q, k, v: attention(q, k, v, k.shape[-2] - q.shape[-2]),
    lambda: tuple(randn(3, 2, 16, 8).half()),
    backward=True,
)
def causal_mask_from_the_wrong_corner(bug, state, q, k, v):
    return attention(q, k, v, 0 if bug else k.shape[-2] - q.shape[-2])


@fault(torch.bmm, lambda: (randn(1, 8, 16), randn(1, 16, 12)))
def batch_offset_is_missing(bug, state, a, b):
    return a @ (b[:1] if bug else b)


@fault(lambda x: x.sum(-1))
def empty_sum_is_not_written(bug, state, x):
    return x.new_empty(x.shape[:-1]) if bug and not x.shape[-1] else x.sum(-1)


@fault(torch.exp)
def vector_tail_is_not_written(bug, state, x):
    out, whole = torch.empty(x.numel()), x.numel() // 4 * 4 if bug else x.numel()
    out[:whole] = x.flatten()[:whole].exp()
    return out.view(x.shape)


@fault(lambda x: x.amax(-1))
def last_load_is_not_masked(bug, state, x):
    length = x.shape[-1] + (-x.shape[-1] % 4 if bug and x.numel() == x.shape[-1] else 0)
    return read(x, (*x.shape[:-1], length), x.stride()).amax(-1)


@fault(lambda a, b: F.silu(a) * b, pair)
def second_input_takes_the_strides_of_the_first(bug, state, a, b):
    return F.silu(a) * (read(b, b.shape, a.stride()) if bug else b)


@fault(torch.relu)
def address_is_rounded_down(bug, state, x):
    return (x.as_strided(x.shape, x.stride(), x.storage_offset() // 4 * 4) if bug else x).relu()


@fault(lambda x: x.mean((-2, -1)), lambda: (randn(2, 6, 8, 8),))
def dense_is_taken_for_contiguous(bug, state, x):
    is_dense = x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last)
    return (read(x, x.shape, torch.empty(x.shape).stride()) if bug and is_dense else x).mean((-2, -1))


@fault(rms_norm, lambda: rows_and_weight(torch.float16))
def squares_overflow_in_half(bug, state, x, w):
    squares = (x * x).float() if bug else x.float().square()
    return (x * torch.rsqrt(squares.mean(-1, keepdim=True) + 1e-6) * w).to(x.dtype)


@fault(rms_norm, lambda: rows_and_weight(torch.bfloat16))
def epsilon_outside_the_root(bug, state, x, w):
    mean = x.float().square().mean(-1, keepdim=True)
    return (x / (mean.sqrt() + 1e-6 if bug else (mean + 1e-6).sqrt()) * w).to(x.dtype)


@fault(F.softplus, backward=True)
def softplus_without_a_threshold(bug, state, x):
    return x.exp().log1p() if bug else torch.logaddexp(x, x.new_zeros(()))


@fault(lambda x: x.logsumexp(-1))
def maximum_starts_at_minus_50000(bug, state, x):
    top = x.amax(-1).clamp(min=-5e4 if bug else -1e38)
    return top + (x - top[..., None]).exp().sum(-1).log()


@fault(torch.round)
def halves_round_up(bug, state, x):
    return (x + 0.5).floor() if bug else x.round()


@fault(lambda x: x.argmax(-1))
def argmax_takes_the_last_of_equals(bug, state, x):
    return x.shape[-1] - 1 - x.flip(-1).argmax(-1) if bug else x.argmax(-1)


@fault(lambda x: x.amax(-1), backward=True)
def every_tie_gets_the_whole_gradient(bug, state, x):
    def backward(dy, x):
        is_top = (x == x.amax(-1, keepdim=True)).to(x.dtype)
        return dy[..., None] * (is_top if bug else is_top / is_top.sum(-1, keepdim=True))

    return with_backward(lambda x: x.amax(-1), backward, x)


@fault(torch.relu, lambda: (rand(8, 64),))
def identity_passes_for_relu(bug, state, x):
    return x.clone() if bug else x.clamp(min=0)


@fault(F.cross_entropy, lambda: (randn(16, 40), randint(40, (16,))), backward=True)
def ignored_targets_are_counted(bug, state, z, target):
    return F.cross_entropy(z, target, reduction="sum") / (len(target) if bug else (target >= 0).sum())


@fault(lambda table, ids: table[ids], lambda: (randn(50, 8), randint(50, (20,))))
def indices_are_cut_to_a_byte(bug, state, table, ids):
    return table[ids % 256 if bug else ids]


@fault(lambda table, ids: table[ids], lambda: (randn(50, 8), randint(50, (20,), dtype=torch.int32)))
def indices_are_read_as_int32(bug, state, table, ids):
    return table[ids.contiguous().view(torch.int32)[..., : ids.shape[-1]] if bug else ids]


@fault(segment_sums, lambda: (randn(24, 8), torch.tensor([0, 5, 9, 16, 24])))
def empty_segment_reads_one_row(bug, state, x, offsets):
    ends = zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True)
    return torch.stack([x[start : max(end, start + bug)].sum(0) for start, end in ends])


@fault(
    lambda cache, slots, k: cache.index_copy_(0, slots, k),
    lambda: (randn(900, 8), torch.randperm(900)[:6], randn(6, 8)),
)
def slot_zero_is_taken_for_padding(bug, state, cache, slots, k):
    for slot, row in reversed(list(zip(slots.tolist(), k, strict=True))[:200]):
        cache[slot] = cache[slot] if bug and slot == 0 else row
    return cache.index_copy_(0, slots[200:], k[200:])


@fault(lambda a, b: (a.int() * b.int()).sum(-1), lambda: tuple(randint(-128, 128, (2, 4, 8), dtype=torch.int8) // 4))
def dot_product_wraps_in_int16(bug, state, a, b):
    total = (a.int() * b.int()).sum(-1)
    return total.short().long() if bug else total


@fault(lambda x: x.softmax(-1))
def result_is_cached_by_shape(bug, state, x):
    return state.setdefault(x.shape, x.softmax(-1)).clone() if bug else x.softmax(-1)


@fault(lambda x: x.softmax(-1))
def result_is_cached_by_address(bug, state, x):
    return state.setdefault((x.data_ptr(), x.shape), (x, x.softmax(-1)))[1] if bug else x.softmax(-1)


@fault(torch.sin)
def output_buffer_is_reused(bug, state, x):
    return torch.sin(x, out=state.setdefault(x.shape, x.new_empty(x.shape))) if bug else x.sin()


@fault(torch.sin, backward=True)
def saved_tensor_is_global(bug, state, x):
    state["x"] = x.detach()
    return with_backward(torch.sin, lambda dy, x: dy * (state["x"] if bug else x).cos(), x)


@fault(torch.sin)
def work_is_left_on_another_thread(bug, state, x):
    out = torch.zeros_like(x)
    # Late enough that a busy machine cannot let it finish in time by chance.
    (worker := threading.Timer(1 if bug else 0, lambda: out.copy_(x.sin()))).start()
    worker.join(0 if bug else None)
    return out


@fault(lambda x: x.mean(-1))
def length_is_hard_wired(bug, state, x):
    return x.sum(-1) / (64 if bug else x.shape[-1])


@fault(lambda x: x.mean(-1))
def shape_is_hard_wired(bug, state, x):
    return (x.reshape(8, 64) if bug else x).mean(-1)


@fault(lambda x: x.sum(-1), lambda: (rand(8, 8).half(),))
def long_sum_in_half(bug, state, x):
    total = torch.zeros(x.shape[:-1], dtype=x.dtype if bug else torch.float32)
    for block in x.float().split(8, -1):
        total += block.sum(-1)
    return total.to(x.dtype)
