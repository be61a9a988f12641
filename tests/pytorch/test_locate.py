"""locate: the module that is wrong, and no other."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tcalc


class Cache:
    def __init__(self):
        self.keys = {}


class Attention(nn.Module):
    scale, is_fused, forgets = 0.25, False, False

    def __init__(self, number):
        super().__init__()
        self.number, self.qkv, self.norm = number, nn.Linear(16, 48), nn.Tanh()

    def forward(self, x, *, mask=None, cache=None):
        q, k, v = self.qkv(x).chunk(3, -1)
        if cache and not self.forgets:
            cache.keys[self.number] = torch.cat([cache.keys.get(self.number, k[:0]), k])
        if self.is_fused:
            return F.scaled_dot_product_attention(self.norm(q), k, v, is_causal=True, scale=self.scale), None
        weights = (self.norm(q) @ k.T * self.scale + mask).softmax(-1)
        return weights @ v, weights


class Block(nn.Module):
    gain = 1.0

    def __init__(self, number):
        super().__init__()
        self.attention, self.act, self.out = Attention(number), nn.ReLU(), nn.Linear(16, 16)

    def forward(self, x, **keywords):
        x = x + self.gain * self.attention(x, **keywords)[0]
        return self.out(self.act(x)) + x


class Model(nn.Module):
    gives_mask = True

    def __init__(self):
        super().__init__()
        self.embed, self.blocks = nn.Embedding(30, 16), nn.ModuleList(map(Block, range(3)))
        self.head = nn.Linear(16, 30, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, ids, cache=None):
        self.calls += 1
        x = self.last = self.embed(ids)
        mask = torch.full((len(ids), len(ids)), -torch.inf, dtype=x.dtype).triu(1) if self.gives_mask else None
        for block in self.blocks:
            x = block(x, mask=mask, cache=cache)
        return {"logits": self.head(x)}


@pytest.fixture
def models():
    torch.manual_seed(0)
    reference = Model()
    return copy.deepcopy(reference), reference


def culprits(port, reference, **options):
    report = tcalc.locate(port, reference, torch.arange(24), **options)
    assert bool(report) == (not report.json["culprits"]), str(report)
    return report.json["culprits"]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_fused_port_in_any_dtype(models, dtype, backward):
    port, reference = models
    port.to(dtype).gives_mask = False
    for block in port.blocks:
        block.attention.is_fused = True
    assert culprits(port, reference, backward=backward) == []
    port.blocks[2].attention.scale *= 1.1
    port.blocks[0].gain = 1.1
    assert culprits(port, reference, backward=backward) == ["blocks.0", "blocks.2.attention"]


def test_a_module_does_not_choose_its_own_tolerance():
    port, reference = nn.Sequential(nn.Tanh()), nn.Sequential(nn.Tanh())
    port[0].forward = lambda x: x.tanh().bfloat16()
    assert tcalc.locate(port, reference, torch.randn(4, 9)).json["culprits"] == ["0"]


def test_a_wrong_gradient(models):
    port, reference = models
    port.blocks[1].act.forward = lambda x: x + (x.relu() - x).detach()
    port.blocks[2].act.forward = lambda x: x.relu().detach()
    port.head.forward = lambda x: F.linear(x, port.head.weight.detach())
    assert culprits(port, reference) == []
    assert culprits(port, reference, backward=True) == ["blocks.1.act", "blocks.2.act", "head"]
    assert all(parameter.grad is None for model in models for parameter in model.parameters())


def test_caches_hooks_and_buffers_are_left_as_they_were(models):
    port, reference = models
    port(torch.arange(5), cache := Cache())
    keys, last = dict(cache.keys), port.last
    port.blocks[0].out.register_forward_hook(lambda module, inputs, output: output * 1.01)
    port.blocks[1].attention.forgets = True
    assert culprits(port, reference, kwargs={"cache": cache}) == ["blocks.0.out", "blocks.1.attention"]
    assert all(cache.keys[number] is keys[number] for number in range(3)) and port.last is last
    assert (port.calls, reference.calls) == (1, 0) and not hasattr(reference, "last")
    assert sum(len(each._forward_hooks) + len(each._forward_pre_hooks) for each in port.modules()) == 1


def test_a_module_gets_the_strides_that_it_got(models):
    port, reference = models
    port.blocks[1].attention.norm.forward = lambda q: q.as_strided(q.shape, (16, 1)).tanh()
    assert culprits(port, reference) == ["blocks.1.attention.norm"]
    assert culprits(port, reference, backward=True) == ["blocks.1.attention.norm"]


def test_a_module_without_a_namesake_is_judged_with_its_parent(models):
    port, reference = models
    port.blocks[1].act = nn.Sequential(nn.ReLU(), nn.Identity())
    assert culprits(port, reference) == []
    port.blocks[1].act[1] = nn.Tanh()
    assert culprits(port, reference) == ["blocks.1.act"]


def test_a_namesake_that_takes_other_arguments():
    class Scale(nn.Module):
        def forward(self, x, factor):
            return x * factor

    class Port(nn.Sequential):
        factor = 1.0

        def forward(self, x):
            return self[0](x, self.factor)

    port, reference, x = Port(Scale()), nn.Sequential(nn.Identity()), torch.randn(4, 9)
    assert (report := tcalc.locate(port, reference, x)) and "left to a parent" in str(report)
    port.factor = 2.0
    assert tcalc.locate(port, reference, x).json["culprits"] == [""]


def test_overwriting_an_argument_is_wrong_only_if_that_is_read_again(models):
    port, reference = models
    port.blocks[1].act.inplace = True
    assert culprits(port, reference) == ["blocks.1.act"]
    linear = nn.Linear(9, 9)
    assert tcalc.locate(nn.Sequential(linear, nn.ReLU(True)), nn.Sequential(linear, nn.ReLU()), torch.randn(4, 9))


def test_a_module_that_is_called_twice_is_named_once():
    shared, x = nn.Linear(9, 9), torch.randn(4, 9)
    port = copy.deepcopy(reference := nn.Sequential(shared, nn.Tanh(), shared))
    assert tcalc.locate(port, reference, x, compute="float32", backward=True)
    port[0].bias.data += 0.01
    assert tcalc.locate(port, reference, x).json["culprits"] == ["0"]
    with pytest.raises(TypeError, match="the reference must be a"):
        tcalc.locate(port, torch.tanh, x)


@pytest.mark.parametrize("backward", [False, True])
def test_a_child_that_works_in_place_on_both_sides(backward):
    class Residual(nn.Sequential):
        def forward(self, x):
            h = self[0](x)
            return self[1](h.clone() if self.clones else h) + h

    x, first = torch.randn(8, 16), Residual(nn.Linear(16, 16), nn.ReLU(inplace=True))
    second = copy.deepcopy(first)
    first.clones, second.clones = False, True
    for port, reference in ((first, second), (second, first)):
        assert tcalc.locate(port, copy.deepcopy(port), x, backward=backward)
        assert tcalc.locate(port, reference, x, backward=backward).json["culprits"] == [""]
        assert tcalc.locate(nn.Sequential(port), nn.Sequential(reference), x).json["culprits"] == ["0"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("mask", [torch.ones(8, 8).triu(1), None], ids=["inverted", "dropped"])
def test_a_mask_is_excused_only_for_the_call_that_needs_none(mask, order):
    causal, x = torch.ones(8, 8).tril(), torch.randn(8, 8)

    class Masked(nn.Module):
        default = 1

        def forward(self, x, mask=None):
            return x * (self.default if mask is None else mask)

    class Pair(nn.Sequential):
        masks = causal, causal

        def forward(self, x):
            return sum(self[at](x, mask=self.masks[at]) for at in (0, 1)[::order])

    port, reference = Pair(Masked(), Masked()), Pair(Masked(), Masked())
    port[0].default, port.masks = causal, (None, causal)
    assert tcalc.locate(port, reference, x)
    port.masks = None, mask
    assert tcalc.locate(port, reference, x).verdict == "wrong"
