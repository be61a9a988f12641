"""Scripts that use PyTorch's autograd and its views give PyTorch's values and dtypes, or an error."""

import random

import pytest
import torch

from tcalc import TcalcError
from tcalc.engine.program import Program
from tests.interpreter.pasting import assert_same, in_python, in_tcalc, short, snippets

SCRIPTS = """
x, y = torch.ones(5), torch.zeros(3)
w = torch.linspace(-1, 1, 15).view(5, 3).clone().requires_grad_()
b = torch.tensor([0.1, 0.2, 0.3], requires_grad=True)
z = torch.matmul(x, w) + b
loss = torch.nn.functional.binary_cross_entropy_with_logits(z, y)
loss.backward()
with torch.no_grad():
    quiet = x @ w + b
w.grad, b.grad, z.requires_grad, quiet.requires_grad, z.detach().requires_grad, w.is_leaf, z.is_leaf, x.grad is None

inp = torch.eye(4, 5, requires_grad=True)
out = (inp + 1).pow(2).t()
out.backward(torch.ones_like(out), retain_graph=True)
first, same = inp.grad.clone(), inp.grad
out.backward(gradient=torch.ones_like(out), retain_graph=True)
second = same.clone()
inp.grad.zero_()
out.backward(torch.ones_like(out))
first, second, inp.grad, inp.grad_fn is None, out.grad_fn is not None

dtype = torch.float
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
x = torch.linspace(-math.pi, math.pi, 200, device=device, dtype=dtype)
y = torch.sin(x)
a, b, c, d = [torch.full((), 0.1, dtype=dtype, requires_grad=True) for _ in range(4)]
losses = []
for t in range(150):
    loss = (a + b * x + c * x ** 2 + d * x ** 3 - y).pow(2).sum()
    losses.append(loss.item())
    loss.backward()
    with torch.no_grad():
        a -= 1e-5 * a.grad
        b -= 1e-5 * b.grad
        c -= 1e-5 * c.grad
        d -= 1e-5 * d.grad
        a.grad = b.grad = c.grad = d.grad = None
b, d, torch.tensor(losses), loss

params = {"w": torch.ones(3, requires_grad=True), "b": torch.zeros(1, requires_grad=True)}
velocity = {key: torch.zeros_like(p) for key, p in params.items()}
for step in range(60):
    F.mse_loss(params["w"] * torch.arange(3) + params["b"], torch.tensor([1., 0, 2])).backward()
    for key, p in params.items():
        velocity[key].mul_(0.5).add_(p.grad)
        p.data.sub_(velocity[key], alpha=0.05)
        p.grad.data.zero_()
params["w"], params["b"]

w = torch.tensor([1., 2], requires_grad=True)
for step in range(30):
    (w ** 2).sum().backward()
    w.data = w.data - 0.1 * w.grad.data
    w.grad = None
    w = (w * 1.1).detach().requires_grad_()
w

x = torch.tensor([1., 2], requires_grad=True)
y = x * 2
z = y.clone()
total = (z * z + y).sum()
y.retain_grad(); z.retain_grad()
total.backward()
x.grad, y.grad, z.grad

x = torch.tensor(2., requires_grad=True)
(x ** 3).backward(create_graph=True)
slope, x.grad = x.grad, None
slope.backward()
slope, x.grad, slope.requires_grad

x, unused = torch.tensor([1., 2], requires_grad=True), torch.ones(1, requires_grad=True)
g, none = torch.autograd.grad([x.sum(), (x * x).sum()], (x, unused), allow_unused=True)
g, none is None, x.grad is None

x = torch.tensor([1., 2], requires_grad=True)
constant = x.long() * torch.tensor([x[0], x[1]]) * math.exp(x[0]) * x.data * x[1].item()
(x * constant + torch.zeros_like(x)).sum().backward()
x.grad, torch.zeros_like(x).requires_grad, (x > 0).requires_grad

x = torch.tensor([0.4, 1.7], requires_grad=True)
y = x * 3
y.data.round_()
with torch.no_grad():
    y[0] += 1
    with torch.enable_grad():
        z = y * 2
(y * 5 + z).sum().backward()
y, x.grad

x = torch.tensor([[1., 2], [3, 4]], requires_grad=True)
y = x * 1
row = y[0]
y.T[1].mul_(x[1].clone())
F.relu(y.sub_(2), inplace=True)
row.sum().backward()
y, x.grad

x = torch.ones(2)
x.requires_grad = True
frozen = torch.nn.Parameter(torch.ones(2))
frozen.requires_grad_(False)
torch.set_grad_enabled(False)
y = x * 2
torch.set_grad_enabled(True)
(x * y * frozen).sum().backward()
x.grad, frozen.grad is None

f = lambda x: (x ** 3).sum()
slopes = torch.autograd.functional.jacobian(torch.exp, torch.ones(2))
slopes, torch.autograd.functional.hessian(f, torch.tensor([1., 2]))

x = torch.tensor([1., 2], requires_grad=True)
with torch.no_grad():
    u = x.float().contiguous()
(u * x).sum().backward()
x.grad

x = torch.tensor([1., 2], requires_grad=True)
y = x * 2
z = y * 3
y.data.add_(1)
torch.autograd.grad((z + y * 5).sum(), y)[0]

x, a = torch.tensor([1., 2], requires_grad=True), np.array([3., 4], np.float32)
c, h = torch.from_numpy(a), x * 2
y = x * c.clone() + c + x * torch.tensor(a) + x * c.flip(0) + x * a[0] + h.tanh() + (x + c) ** 2
p, q = x ** 2, x / c.clone()
a += 1
h.data.zero_(); p.data.zero_(); q.data.zero_()
(y + p + q).sum().backward()
(x * c).sum().backward()
x.grad

w, x = torch.tensor([0.3, -2], requires_grad=True), torch.tensor([1., 2], requires_grad=True)
for i in range(3):
    real = w.data
    w.data = real.sign()
    (w * w * x).sum().backward()
    w.data = real
    x.data.copy_(x.data.flip(0))
w.grad, x.grad

x, c = torch.tensor([0.3, -2], requires_grad=True), torch.tensor([1., 2])
h, twin = x.sigmoid(), torch.zeros(2)
h.data, twin.data = h.data.round(), x.data
y = (h * x * c.view(1, 2)).sum()
c.data, twin.data = c * 2, c * 3
y.backward()
x.grad

w = torch.tensor([0.3, -2], requires_grad=True)
for i in range(3):
    old = w.data
    w.data = w.data + 0.1
    (w ** 3).sum().backward()
    w.data = old
    w.data -= 0.01 * w.grad
w, old

a = torch.eye(2)
views = torch.einsum("ij->ji", a), torch.Tensor(a), a.positive(), +a, a.conj_physical()
a += 1
torch.stack(views)

a = np.arange(4.)
t = torch.from_numpy(a)
t[0] = 5
t.numpy()[1] = 6
copy = torch.tensor(a)
a[2] = 7
a, t, copy, np.exp(t).std(), t.numpy().std()

x = torch.arange(6.).view(2, 3)
x.t().contiguous()[0] = 9
x.contiguous()[0, 0] = 8
x.t().reshape(-1)[1] = 7
x.flatten()[2] = 6
x.float()[1, 0] = 5
x.double()[1, 1] = 4
x.to(torch.float32, copy=True)[1, 2] = 3
y = x.clone().unsqueeze_(0).transpose_(1, 2)
x, y

x, mean, var = torch.arange(6.).view(3, 2) ** 2, torch.zeros(2), torch.ones(2)
F.batch_norm(x, mean, var, training=True), mean, var

i, h = torch.tensor([100, -2], dtype=torch.int32), torch.ones(2, dtype=torch.half)
(i * 2654435761, i + torch.tensor(1), i * 0.5, h * torch.tensor(2.), h * i, torch.where(i > 0, 1., 0), i.cumsum(0),
 F.hardshrink(torch.tensor([0.2, 0.7])))
"""


def both_ways(text):
    text = f"import math, numpy as np, torch\nimport torch.nn.functional as F\n{text}"
    return in_tcalc(text), in_python(text, {})


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("text", snippets(SCRIPTS), ids=short)
def test_as_in_pytorch(text):
    (got, notes), want = both_ways(text)
    assert_same(got, want)
    assert not notes
    for ours, theirs in zip(got, want, strict=True) if isinstance(got, tuple) else [(got, want)]:
        assert not torch.is_tensor(theirs) or ours.dtype == theirs.detach().numpy().dtype


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x -= 1", "leaf that requires a gradient"),
        ("x[:1].zero_()", "leaf that requires a gradient"),
        ("(x * 2).backward()", "needs an upstream gradient"),
        ("x.detach().sum().backward()", "does not require a gradient"),
        ("y = x.sum()\nwith torch.no_grad(): x += 1\ny.backward()", "earlier x"),
        ("y = x.sum()\nx.data += 1\ntorch.autograd.grad(y + x.sum(), x)", "earlier x"),
        ("y = x.sum()\nx.requires_grad_(False).requires_grad_()\ny.backward()", "earlier x"),
        ("torch.autograd.grad(x.sum(), torch.ones(1, requires_grad=True))", "allow_unused"),
        ("torch.tensor([1], requires_grad=True)", "floats or complex"),
        ("c = torch.ones(2); y = x @ c; c.data.mul_(2); y.backward()", "through .data"),
        ("c = torch.ones(2); y = x @ c.data; c += 1; y.backward()", "through .data"),
        ("c = torch.ones(2); y = x @ c; c.data = c + 1; torch.autograd.grad(y, x)", "through .data"),
        ("a = np.ones((2, 2), 'f4'); y = x @ torch.from_numpy(a).T[0]; a[0] = 5; y.backward()", "or NumPy"),
        ("t = torch.ones(2); y = F.mse_loss(x, t); t.numpy()[0] = 5; y.backward()", "or NumPy"),
        ("a = x.data; b = x.data; x.data = x + 1; x.data = b; a += 1; x = b", "cannot follow"),
        ("i = torch.tensor([0]); y = x[i].sum(); i.data += 1; y.backward()", "through .data"),
        ("h = x + 1; y = h @ h; h.data.zero_(); y.backward()", "through .data"),
        ("y = x.tanh(); y.data.mul_(2); y.sum().backward()", "through .data"),
        ("y = 2 ** x; y.data.mul_(2); y.sum().backward()", "through .data"),
        ("torch.index_put(x, -1, x)", "are a tuple"),
        ("x.numpy()", "x.detach"),
        ("x.grad = torch.ones(3)", "cannot be"),
        ("F.embedding(x.long(), x[None], scale_grad_by_freq=True)", "no argument called scale_grad_by_freq"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(TcalcError, match=words):
        in_tcalc(f"x = torch.tensor([1., 2], requires_grad=True)\n{text}\nx")


def test_a_return_under_no_grad_is_a_constant():
    text = "def f(x):\n  with torch.no_grad():\n    return x * x, x\nx = 3\ngrad(f(x)[0] * x + f(x)[1], x)"
    assert in_tcalc(text)[0] == 10


def random_writes(rng):
    views = [".T", "[1:]", "[:, ::2]", ".detach()", ".clone()", ".contiguous()", " * x0.sum()", ".view_as({})"]
    lines, names = ["x0 = torch.arange(1., 13).double().view(3, 4).requires_grad_()", "x1 = x0 * 2"], ["x1"]
    for at in range(2, 8):
        name = rng.choice(names)
        if rng.random() < 0.5:
            lines.append(f"x{at} = {name}{rng.choice(views).format(name)}")
            names.append(f"x{at}")
        else:
            guard = rng.choice(["", "", "with torch.no_grad(): "])
            lines.append(guard + name + rng.choice([f" += x0[0, {at % 4}]", f"[:1] = {at}", ".neg_()"]))
    total = " + ".join(f"({name} * {at}).sum()" for at, name in enumerate(names, 2))
    return "\n".join([*lines, f"({total} + x0.sum()).backward()", f"(x0.grad, {', '.join(names)})"])


def test_random_views_writes_and_gradients():
    rng, compared = random.Random(0), 0
    for _ in range(200):
        text = random_writes(rng)
        try:
            want = in_python(text, {"torch": torch})
        except RuntimeError:
            continue  # PyTorch has lost a value that its gradient needs.
        try:
            assert_same(in_tcalc(text)[0], want)
        except AssertionError as error:
            raise AssertionError(text) from error
        compared += 1
    assert compared > 100


def test_a_training_loop_is_replayed(monkeypatch):
    made, make = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *args, **kwargs: made.append(1) or make(*args, **kwargs))
    both_ways(snippets(SCRIPTS)[2])
    assert len(made) < 50
