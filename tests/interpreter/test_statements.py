"""Statements mean what they mean in Python, or say why not."""

import keyword

import numpy as np
import pytest

from tcalc import TcalcError
from tests.interpreter.pasting import assert_same, in_python, in_tcalc, inputs, short, snippets
from tests.support import evaluate, run

AS_IN_PYTHON = '''
(a, b), *rest = B[:3, :2]
first = second = v[0]
a, b = b, a
a - b, np.array(rest), first + second

x = v.copy()
x += 1; x *= u; x -= 2; x /= 3; x **= 2; x //= 0.25; x %= 3
k = n.copy()
k <<= 2; k |= 0x11; k >>= 1; k &= 0b1110
x, k

Z = np.zeros((6, 6), dtype=int)
Z[1::2, ::-2] = n[:3]
Z[0] = 7
Z[..., -1] += 1
Z[2][3] = 4
Z[None, 4:, 1] = [[8, 9]]
Z

Z = A.copy()
Z[[0, 1]] = Z[[1, 0]]
Z[Z > 0.5] *= -1
Z[np.triu_indices(5, 1)] = np.arange(10)
Z[Z[:, 0] < 0] = v[:5]
Z[1:-1, 1:-1][A[:3, :3] > 0] = 3
Z

last, once = np.zeros(5), np.zeros(5)
last[n] = np.arange(20)
once[n] += 1
last, once

Z = np.arange(11)
Z[(3 < Z) & (Z < 8)] *= -1
Z

def attend(q: np.ndarray, *others, scale: float = 2.0, mask=None, **unused) -> np.ndarray:
    """Local names stay local."""
    v = q * scale + len(others) + len(unused)
    if mask is not None:
        return v * mask
    return v
attend(u) + attend(u, 1, 2, mask=u > 0, other=3) + attend(**dict(q=u, scale=3)) + v

def scaled(by):
    def inner(x):
        return x * by
    return inner
scaled(3)(v) + (lambda x, y=2: x ** y)(u)

total = 0
for at, (x, y) in enumerate(zip(v, reversed(u)), 1):
    if at % 3 == 0:
        continue
    elif x > 1.2:
        break
    else:
        total += x * y
total, at

def first_above(x, level):
    for i in range(len(x)):
        if x[i] > level:
            return i
    return -1
first_above(v, 0.5), first_above(v, 9)

np.array([[i * j for j in range(3)] for i in range(6) if i != 2]), sum(row * 2 for row in B)

layers = {f"h.{i:02d}": A * i for i in range(3)}
layers["h.%02d" % 1] = A.T
sum(w[0] for key, w in layers.items() if not key.endswith("{:d}".format(2))), "h.00" in layers

rows, counts, shape = [], [0] * 5, [2, 3]
for k in n:
    counts[k] += 1
    rows = rows + [k]
rows.append(9)
np.array(rows), np.array(counts), np.zeros(shape + [1]), np.array(sorted(counts, reverse=True))

index = [slice(None)] * 3
index[1] = 0
T[tuple(index)], B.reshape(*B.shape[:-1], 2, -1), max(len(v), 3)

0 or 3, 2 and 5, not v.any(), 1 if v[0] > 0 else v[99], v.size == 12 or v[99] > 0

a, b = 0, 1
for _ in range(90):
    a, b = b, a + b
a % 1000, ((1 > 0) + 0) * 2**62 * 4 % 7

L, S = np.zeros((5, 5)), A @ A.T
for i in range(5):
    for j in range(i + 1):
        s = S[i, j] - L[i, :j] @ L[j, :j]
        L[i, j] = np.sqrt(s) if i == j else s / L[j, j]
L

x = 1.0
for i in range(100):
    new = x - (x * x - 2) / (2 * x)
    if abs(new - x) < 1e-12: break
    x = new
x, i

Z, counts, y = A.copy(), np.zeros(5), np.ones(12)
np.fill_diagonal(Z, 0)
Z[1].fill(2)
np.put(Z, [3, -1], [5, 6])
np.put_along_axis(Z, Z.argmin(1)[:, None], 9, 1)
np.add.at(counts, n, 1)
np.divide(v, u, out=y, where=u > 0)
np.negative(y[:3], out=y[3:6])
Z, counts, y

np.apply_along_axis(lambda r: np.outer(r, r[:2]), 1, T), np.fromfunction(lambda i, j: i - 2 * j, (2, 3))

import numpy.linalg as LA
from numpy import exp as grow
from scipy.special import softmax
np.testing.assert_allclose(LA.inv(A) @ A, np.eye(5), atol=1e-9)
assert A.shape == (5, 5), "square"
grow(A), softmax(B), math.log(8, 2) + math.comb(5, 2) + math.factorial(4), float("-inf")

np.add.reduce(A), np.multiply.reduce(A, axis=1), np.logaddexp.reduce(v), np.gcd.reduce(n * 6), np.fmin.reduce(T, (0, 2))

np.maximum.accumulate(v), np.add.accumulate(A), np.minimum.accumulate(A, axis=1), np.logical_xor.accumulate(n)

np.subtract.outer(A, v), np.equal.outer(n, n), np.add.reduceat(W, [0, 4, 1, 5], axis=1)

np.r_[v, 0, 1:4, 0:1:3j], np.r_[A, A], np.c_[np.ones(7), B], np.mgrid[-1:1:5j, 0:3], np.mgrid[2:5], A[np.s_[1:, ::2]]

y, x = np.ogrid[:5, :4]
y = y + np.indices((5, 4))[1]
z, w = np.mgrid[-1:1:5j, 0:4]
(x - 2)**2 + y < 4, z * w

np.block([[A, np.zeros((5, 2))], [np.ones((1, 6)), 3]]), np.block([v, 1]), np.resize(v, (5, 5)), np.kaiser(8, 14)

A[np.diag_indices_from(A)], B[np.triu_indices_from(B, k=1)], np.fix(v), np.ones(2, "<i2").nbytes, math.isclose(1, 2)

np.sort(np.roots([0, 1, -3, 2, 0])), np.roots([2]), np.polyder(v, 2), np.linalg.multi_dot([A, A, v[:5]])

sum(A[at] * x * at[0] for at, x in np.ndenumerate(A.T)), np.fromiter((i * j for i, j in np.ndindex(2, 3)), float)

max(range(5), key=lambda i: v[i]), min(B, key=lambda row: row[0]), np.array(sorted(v, key=abs))

x, y, z = v.copy(), v.copy(), v.copy()
np.copyto(x, u, where=u > 0)
np.putmask(y, y > 0, [7, 8, 9])
np.subtract.at(z, n, 1.0)
x, y, z

mask, pairs, one = np.array([True, False, True]), [[1, 3], [4, 2]], [0]
mask[1] = 5
mask[0] = 0
v[:3][mask], [1, 2] in pairs, [4, 2] in pairs, 1 if one else 2, A[np.ix_([True, False, True, False, False], [2, 4])]

from scipy.linalg import block_diag, cholesky, pinv, qr, solve_triangular
block_diag(A, v, 2), cholesky(A @ A.T), solve_triangular(A, v[:5], lower=True), qr(B)[1], pinv(B)
'''


@pytest.mark.parametrize("text", snippets(AS_IN_PYTHON), ids=short)
def test_as_in_python(text):
    got, notes = in_tcalc(text)
    assert_same(got, in_python(text, inputs()))
    assert not notes


def test_an_assignment_keeps_the_dtype():
    assert evaluate("x[0] = 0.1; x += float64([1, 1]); x", x=np.float16([1, 2])).dtype == "float16"
    assert evaluate("x = [1, 2]; x[0] = float64(3); x * y", y=np.float32(1)).dtype == "float32"
    got = in_tcalc("n[0] = 2.75; n")[0]
    assert got[0] == 2 and got.dtype == "int64"


def test_gradients_pass_through_assignments():
    source = "x = [1, 2, 3]; s = 5; y = x^2; y[[0, 0]] = [x[1], s * x[2]]; y[y > 10] *= 2; (grad(y, x), grad(y, s))"
    assert [part.tolist() for part in evaluate(source)] == [[0, 4, 16], 6]
    assert evaluate("x = [-1, 4]; y = sqrt(x); y[0] = 0; grad(y, x)").tolist() == [0, 0.25]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("while 1: pass", "every program ends"),
        ("import os", "nothing here reaches Python"),
        ("from numpy import memmap", "NumPy has np.memmap"),
        ("class A: pass", "no classes"),
        ("def f(x):\n  return f(x)\nf(1)", "recursion"),
        ("if v > 0: 1", "a single value"),
        ("v > 0 and u > 0", "write &"),
        ("for i in 3: i", "range(n)"),
        ("for i in range(3):\nx = 1", "must be indented"),
        ("a = 1\n  b = 2", "no block opens"),
        ("  a = 1\nb = 2", "matches no block"),
        ("if 1\n  a = 1", "colon is missing"),
        ("def f():\n  break", "break belongs in a for loop"),
        ("return 1", "return belongs in a def"),
        ("if 1:\n    a = 1\n  b = 2", "matches no block"),
        ("v[:2] = u", "does not fit"),
        ("n += 0.5", "keeps the dtype int64"),
        ("np.sqrt(n, out=n)", "keeps the dtype int64"),
        ("v += B[:, :1]", "keeps the shape"),
        ("def f(x):\n  y = x\n  return y\nf(1) + y", "unknown name y"),
        ("assert len(v) == 3, f'{len(v)} items'", "12 items"),
        ("np.testing.assert_allclose(v, u)", "12 of 12"),
        ("np.busday_count(v)", "NumPy has np.busday_count, and tcalc does not"),
        ("np.random.gamma(2)", "NumPy has np.random.gamma"),
        ("scipy.special.jv(0, v)", "SciPy has scipy.special.jv"),
        ("F.ctc_loss(v)", "PyTorch has F.ctc_loss"),
        ("nll_loss(A, n)", "write F.nll_loss"),
        ("np.subtract.reduce(v)", "tcalc has no np.subtract.reduce"),
        ("torch.testing.assert_close(v, v, rtol=0)", "both rtol and atol"),
        ("savgol_filter(v)", "SciPy has scipy.signal.savgol_filter"),
        ("[[1. 2.]\n ...\n [3. 4.]]", "elements are missing"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(TcalcError) as caught:
        in_tcalc(text)
    assert words in str(caught.value) and "did you mean" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("[[1. 2.]\n [3. -4.]]", [[1, 2], [3, -4]]),
        ("[ 1.5e-03 -2.0e+00      inf]", [0.0015, -2, np.inf]),
        ("[ True False]", [True, False]),
        ("[1.+2.j 3.-0.5j]", [1 + 2j, 3 - 0.5j]),
        ("[[[1]\n  [2]]\n\n [[3]\n  [4]]]", [[[1], [2]], [[3], [4]]]),
        ("array([[1, 2]], dtype=int32)", [[1, 2]]),
        ("tensor([0.5, 2.], device='cuda:0', dtype=torch.float16, grad_fn=<MulBackward0>)", [0.5, 2]),
        ("[1. -2.]", [1, -2]),
        ("[ 0.5 -1.2 -3.4]", [0.5, -1.2, -3.4]),
        ("[[1 -2], [3 +4]]", [[1, -2], [3, 4]]),
        ("[[1.]\n [0.]]", [[1], [0]]),
        ("[1E3 -inf -1_000 -0x10]", [1000, -np.inf, -1000, -16]),
        ("[1. +2.j]", [1 + 2j]),
        ("[3 - 1]", [2]),
        ("[3-1]", [2]),
        ("[3 -1, 5]", [2, 5]),
        ("[5, 6, 7][3 -1]", 7),
    ],
)
def test_printed_tensors(text, want):
    assert evaluate(text).tolist() == want


@pytest.mark.parametrize("word", sorted(set(keyword.kwlist) - {"True", "False", "None"}))
def test_a_keyword_is_no_name(word):
    for text, given in ((f"{word} = 1", {}), (f"2 * {word}", {}), (f"f(a, {word}) = a", {}), ("1", {word: 4})):
        with pytest.raises(TcalcError, match=f"write {word}_"):
            evaluate(text, **given)


def test_the_whole_text_may_be_indented():
    assert evaluate("\n    x = 1\n    if x:\n        x = 3\n    x + 1") == 4


def test_a_program_that_ends_in_a_block_has_the_last_value():
    assert evaluate("x = 1\nfor i in range(3):\n  x *= 2\n  if i == 5:\n    x = 0") == 8


def test_print_is_the_result_at_the_end_and_keeps_out_of_data():
    source = 'for i in range(2):\n  print(f"step {i}: {i / 3:.2f}")\nprint([1, 2] * 2.5)'
    assert run(source).stdout == "step 0: 0.00\nstep 1: 0.33\n[2.5, 5]\n"
    done = run(source, "--format", "json")
    assert done.json["out"]["data"] == [2.5, 5] and done.stderr == "step 0: 0.00\nstep 1: 0.33\n"
    assert "\x1b" not in run("print('a\x1b[2J'); 1").stdout
