"""NumPy's arrays, and Python's lists after an import, give Python's answer in Python's dtype, or an error."""

import random

import numpy as np
import pytest

from tcalc import TcalcError
from tcalc.api.tensors import value_of
from tcalc.engine import Settings
from tcalc.errors import Script
from tcalc.session import Session
from tests.interpreter.pasting import assert_same, in_python, in_tcalc, inputs, short
from tests.support import evaluate, run

FOLLOWED = r"""
x = np.zeros(3); y = x; y[0] = 5; x
Z = A.copy(); row = Z[0]; row += 1; Z
Z = A.copy(); t = Z.T; Z[0, 1] = 1; t
for row in A:|  row -= 1|A
def f(x):|  x[0] = 9|f(v)|v
def f():|  v[0] = 9|  return 1|v + f()
d = {'a': v + 1}|for k, p in d.items():|  p += 1|d['a']
d = {'a': {'b': v}}; w = d['a']['b']; w *= 2; d['a']['b'][0] = 3; v
np.fill_diagonal(A.T, 0); A
A[0], A[1] = A[1], A[0]; A
a = b = np.zeros(3); b[0] = 1; a
d = A.diagonal(); A[0, 0] = 5; d
y = v.astype(float, copy=False); y[0] = 1; z = v.astype(float); z[1] = 2; v
y = np.broadcast_to(v, (2, 12)); v[0] = 1; y
a, b = np.split(v, 2); a[0] = 1; b -= a; v
v[v > 0][0] = 7; v[[0, 1]][0] = 8; v
A.ravel()[3] = 1; A.T.ravel()[4] = 2; A.flatten()[5] = 3; A.T.reshape(-1)[6] = 4; A.flat[7] = 5; A
np.asarray(v)[0] = 1; np.array(v)[1] = 2; np.asarray(v, dtype=np.float32)[2] = 3; v
np.einsum("ii->i", A)[:] = 1; A
for i in np.arange(5):|  A[i][i:] *= 2|A
s = v.sum(); t = s; s += 1; e = v[0]; v[0] = 5; s, t, e
A.T.ravel("F")[1] = 7; A.ravel("F")[2] = 8; A
np.array([np.float32(1), 1700000000.5]), np.concatenate([np.ones(1, np.uint8), [300]])
v[0] = np.nan; np.nan_to_num(v, copy=False); v.conj()[1] = 2; np.conj(v)[2] = 3; v
a = A[np.array(1)]; a += 1; b = A[np.argmax(A[0])]; b += 1; A
np.multiply(v, 2, v); v
s, a, b = 0., [], []|for i in range(140):|  s += 1; t = np.ones(2) * s|  a.append(t); b.append(t)|a[99] *= 0|b[99]
s, a, c = 0., [], np.zeros(2)|for i in range(140):|  s += 1|  a.append(c)|c += 1|np.stack(a).sum()
f = A.flat[:2]; A.flat[1:3] += 1; f, A
np.atleast_1d(v) is v, np.atleast_2d(v) is v
np.arange(5)[round(v[0] * 0 + 2.5)], np.ones(2, np.float32) * round(np.float64(2.6))
a = np.array(1.0); b = a; b += 1; a
v.sort(); w = v[::-1]; w[:3].sort(); v
np.add(v, 1, out=v); np.multiply(v[:3], 2, out=v[3:6]); v
x, s = np.arange(4.), 0|for i, w in enumerate(x):|  if i < 3: x[i + 1] += w|  s += w|s
def counter():|  s = np.zeros(1)|  def step():|    s[0] += 1|    return s[0]|  return step|f = counter(); a = f(); f()
def f(x, seen=[]):|  seen.append(x)|  return len(seen)|a = f(1); f(2)
a = [[0] * 3] * 2; a[0][1] = 5; np.array(a)
a = [1, 2]; b = a; b += [3]; b.append(4); c = a + [5]; np.array(a * 2), np.array(c)
h = [k for k in (1, 2, 3)]; h[0:2] = [5]; d = {"k": h}; d["k"].append(7); np.array(h)
[1, 2] == [1, 2], [1, 2] != [1, 2, 3], len(A.tolist() + [1])
best = np.inf|for loss in [3., np.nan, 2.]:|  best = min(best, loss)|best, max(v), min([v[0], 2]), max(1, 2.5)
sum([v, u]) / 2, sum(v, 2), sum(n > 2)
x = np.meshgrid(np.arange(2), np.arange(2))[0].copy(); x[0] = 0.5; x
v.astype(np.arange(3).dtype), (np.arange(100000) ** 4).sum() % 1000, np.prod(np.arange(1, 26))
y = np.where(v > 0, 1, -1); y[0] = 0.5; z = np.full(3, 1); z[0] = 2.5; y, z, np.full_like(np.arange(4), 0.5)
np.array([True, False]) + np.array([True, True]), np.int8([1, 2]) / np.int8(3), np.sqrt(np.int8([4]))
h = np.float32(v); h * np.sqrt(2), h * 2.0, h * [0.5], h * float(v[0]), h * math.sqrt(v[1] ** 2), h * np.pi
np.uint8([200]) * np.prod([1, 2]), np.uint8([200]) * int(n[0] + 1), np.float16([200]) * v[0].item()
a, b, c = np.diff(v, 0), np.diff(v), np.polyder(v, 0); v += 1; a, b, c
h = np.float16(v); d = np.diff(h, 0); h += 1; d
a, b, c, s = np.float64(v), np.float32(v), np.ix_(n)[0], np.float64(v[0]); t = s; v += 1; n += 1; s += 1; a, b, c, t
a, b, c = np.linalg.matrix_power(A, 1), np.linalg.matrix_power(A, 2), np.linalg.diagonal(A); A += 1; a, b, c
g = (x * 2 for x in v); z = list(zip(g, u)); d = {"a": 1}.items(); np.array(z), len(list(d) + list(d))
np.fromiter(reversed(range(3)), int), math.prod(reversed(range(1, 4))), any(reversed([0, 1]))
from numpy import *|x = arange(3); x[0] = 2.5; x
"""


def scripts(lines):
    return [f"import math, numpy as np\n{line.replace('|', chr(10))}" for line in lines.strip().split("\n")]


@pytest.mark.parametrize("text", scripts(FOLLOWED), ids=short)
def test_as_in_python(text):
    (got, notes), want = in_tcalc(text), in_python(text, inputs())
    assert_same(got, want)
    assert not notes
    for ours, theirs in zip(got, want, strict=True) if isinstance(got, tuple) else [(got, want)]:
        assert ours.dtype == getattr(theirs, "dtype", ours.dtype)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max([(1, 2), (0, 5)])", "compares only numbers"),
        ("sum(B)", "first axis only"),
        ("sum(np.uint8(n))", "wrap around"),
        ("v[3] = np.nan; max(v)", "pass over this NaN"),
        ("n ^ 3", "exclusive or"),
        ("2 ^ 10", "exclusive or"),
        ("[1, 2] < [1, 3]", "as wholes"),
        ("np.reciprocal(np.array([1, 2]))", "0 or 1"),
        ("Z = np.linalg.inv(A); Z.ravel()[0] = 1; Z", "cannot follow"),
        ("Z = A.T * 2; w = Z.reshape(-1); Z[0, 1] = 1; w", "cannot follow"),
        ("z = v * 1j; z.imag[0] = 1; z", "cannot follow"),
        ("v.view(np.int64)[0] = 1; v", "cannot follow"),
        ("x = zeros(3); y = x; y[0] = 1; x", "would change x too"),
        ("import torch; t = torch.from_numpy(v); t += 1; v", "never changes"),
        ("g = (x for x in v); sum(g) + sum(g)", "used this iterator up"),
        ("g = (x > 0 for x in v); any(g), all(g)", "used this iterator up"),
        ("gs = [(x for x in v)]; h = gs[0]; a = [*h]; 1 in gs[0]", "used this iterator up"),
        ("z = zip(v, u)\nfor i in range(2):\n  for a, b in z: pass\ni", "used this iterator up"),
        ("def f(xs): return sum(xs) / len(list(xs))\nf(map(abs, v))", "used this iterator up"),
        ("e = enumerate(v); list(zip(e, e))", "used this iterator up"),
        ("r = reversed(range(3)); list(r) + list(r)", "used this iterator up"),
        ("def f(r): return sum(r) + sum(r)\nf(reversed(range(3)))", "used this iterator up"),
        ("g = (x for x in v); s = 1\nfor i in range(200): s = s / 2 + (sum(g) if i > 1 else 0)\ns", "iterator up"),
        ("import torch; d = {'a': v}; d['a'] += 1; v", "would change v too"),
        ("v.shape = (3, 4)", "write x = x.reshape"),
    ],
)
def test_what_is_not_followed_is_refused(text, words):
    with pytest.raises(TcalcError, match=words):
        in_tcalc(f"import numpy as np\n{text}")


CHECKPOINTS = r"""
for w in m.values():|  w *= 2|m["a"], m["b"]
w = m["a"]; w += 1; row = m["b"][0]; row[:] = 5; m["a"], m["b"]
w = m["a"]; m["a"] *= 2; m["a"][0] = 7; w
other = m; other["c"] = t = m["a"] + 1; t *= 2; m["c"], m["a"]
w = m["a"]; m["a"] = w * 2; w += 1; m["a"]
def scale(d):|  for k, w in d.items():|    w *= 3|scale(m); ms = [m]; ms[0]["b"][1] = 0; m["a"], m["b"]
w = m["a"]|for i in range(200):|  w += 1|m["a"]
for i in range(200):|  w = m["a"]; w += 1|m["a"]
w, s = m["a"], 0.|for i in range(200):|  s = s / 2 + m["a"]; w *= 0.99|s, m["a"]
w, s = m["a"], 0.; m["r"] = w[::-1]|for i in range(200):|  s = s / 2 + m["r"]; w *= 0.99|s, m["r"]
p, q = m["a"], m["a"] * 2|for i in range(201):|  p += q / 50; p, q = q, p|m["a"], p
s = m["a"] * 1|for i in range(200):|  s = s / 2 + 1|  if i > 1: m["a"] = m["a"] + s|s, m["a"]
d = dict(m); d["a"] += 1; d["b"] = d["b"] * 2; m["a"], m["b"]
s = 0.|for i in range(200):|  s = s + m["a"][0]|  if i > 1: m["b"][0] += 1|s, m["b"]
"""


def checkpoint():
    return {"a": np.arange(1.0, 4), "b": np.ones((2, 2))}


@pytest.mark.parametrize("text", scripts(CHECKPOINTS), ids=short)
def test_a_container_is_a_dict_of_tensors(text):
    assert_same(in_tcalc(text, m=checkpoint())[0], in_python(text, {"m": checkpoint()}))


def test_a_changed_container_is_a_result_and_only_np_load_hands_out_copies(tmp_path):
    np.savez(path := tmp_path / "m.npz", **checkpoint())
    for load, want in (("load", [2, 3, 4]), ("np.load", [1, 2, 3])):
        done = run(f'import numpy as np; m = {load}("{path}"); w = m["a"]; w += 1; m["b"] = 2; m')
        assert done.stdout == f"a = {want}\nb = 2\n"


def test_a_container_of_the_calculators_tensors_refuses_only_what_python_would_have_changed():
    text = 'import numpy, torch\nfor w in [m["a"]]: w *= 2\n'
    assert in_tcalc(f'{text}m["b"].sum()', m=checkpoint())[0] == 4
    harmless = 'c = m["b"].astype(float); c += 1; f = m["b"].flatten(); f += 1; m["b"].requires_grad_(False)'
    assert in_tcalc(f'{text}{harmless}; m["b"].sum()', m=checkpoint())[0] == 4
    assert in_tcalc(f'{text}m["a"] = w; m["a"].sum()', m=checkpoint())[0] == 12
    with pytest.raises(TcalcError, match="would change the container's 'a'"):
        in_tcalc(f'{text}m["a"]', m=checkpoint())


@pytest.mark.parametrize(
    "alias, other",
    [
        ("n = m", "n"),
        ("n = {'net': m}", "n['net']"),
        ("def f(c=m): return c", "f()"),
        ("f(c) = lambda: c; g = f(m)", "g()"),
    ],
)
def test_a_change_reaches_a_name_that_a_container_got_before_the_import(alias, other):
    for changed, read in ("m", other), (other, "m"):
        text = f"{alias}\nimport numpy\nw = {changed}['a']; w *= 2\n{read}['a']"
        assert in_tcalc(text, m=checkpoint())[0].tolist() == [2, 4, 6]


def test_a_fork_has_a_container_of_its_own():
    session = Session(Settings(), print)
    session.bind("m", value_of("m", checkpoint()))
    session.run(Script('import numpy; w = m["a"]; g = (x for x in w)'))
    for each in (session.fork(), session):
        assert (
            each.force(each.value_of(Script('k = len([*g]); w += 1; m["b"] *= 2; m["a"].sum() + m["b"].sum() + k')))
            == 20
        )


def test_a_change_of_an_empty_list_or_an_input_does_not_crash():
    assert evaluate("([]).zero_()").size == 0
    assert in_tcalc("import numpy; v.append(v[0]); len(v)")[0] == 13


def test_an_update_of_an_item_reaches_every_name_of_the_dict():
    text = "import math\ndef f(d):\n  d['a'] += 1\nd = {'a': zeros(2)}; e = d; f(d); d['a'] + e['a']"
    assert evaluate(text).tolist() == [2, 2]


def test_a_difference_of_the_calculators_tensor_can_change():
    assert in_tcalc("import numpy, torch; d = np.diff(n); d *= 0; d.sum()")[0] == 0


def random_changes(rng):
    """Views of views, copies and writes, in any order."""
    views = [
        ".T",
        "[::-1]",
        "[1:]",
        "[..., ::2]",
        "[None]",
        ".reshape(-1)",
        ".ravel()",
        ".copy()",
        ".squeeze()",
        " + 1",
    ]
    views += [".swapaxes(0, -1)", ".flatten()", "[[0, 0]]", "[..., :1]"]
    lines, names = ["x0 = np.arange(24.).reshape(2, 3, 4)"], ["x0"]
    for at in range(1, 10):
        if rng.random() < 0.6:
            lines.append(f"x{at} = np.atleast_1d({rng.choice(names)}{rng.choice(views)})")
            names.append(f"x{at}")
        else:
            lines.append(rng.choice(names) + rng.choice([f" += {at}", f"[:1] = {at}", "[..., -1:] *= -2"]))
    return "\n".join([*lines, f"({', '.join(names)},)"])


def test_random_views_and_writes():
    rng, refused = random.Random(0), 0
    for _ in range(150):
        text = random_changes(rng)
        try:
            want = in_python(text, {})
        except IndexError:
            continue
        try:
            got = evaluate(text)
        except TcalcError as error:
            assert "cannot follow" in error.message, text
            refused += 1
        else:
            assert_same(got, want)
    assert refused < 10


def test_no_statement_changes_the_meaning_of_an_earlier_one():
    assert evaluate("x = [1., 2, 4]; a = x.std(); b = x.unsqueeze(0); import torch; a") == np.std([1, 2, 4])


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("x = [1, 2]; grad(sum(np.outer(x, x * 2)), x)", [12, 12]),
        ("x = 2; grad(np.sum(np.arange(3) * x) + np.square(x) + np.prod([x, x, 3]), x)", 19),
        ("x = np.ones(3); y = x * 2; y[:2][0] = x[1] ** 3; grad(y, x)", [0, 5, 2]),
        ("import numpy as np; x = [1, 2]; grad(np.array(x) ** 2 + x[0], x)", [4, 4]),
        ("w = np.ones(2); ws = [w]\nfor i in range(40): w -= 0.25 * grad(w**2, w)\nws[0] * 2**40", [1, 1]),
    ],
)
def test_gradients_by_name(text, want):
    assert evaluate(text).tolist() == want


def test_an_input_is_never_changed():
    x = np.ones(2)
    assert evaluate("import numpy as np; y = x[:1]; y += 1; x", x=x).tolist() == [2, 1] and x.tolist() == [1, 1]


def test_a_fork_shares_nothing_that_changes():
    session = Session(Settings(), print)
    session.run(Script("x = np.ones(2); xs = [x, 1]; v = x[:1]\ndef f(a=x):\n  a *= 3"))
    for each, change, want in (
        (session.fork(), "v += 1; f(); xs.append(2)", 6 + 3 + 3),
        (session, "v += 2", 3 + 1 + 2),
    ):
        assert each.force(each.value_of(Script(f"{change}; xs[0].sum() + len(xs)"))) == want
