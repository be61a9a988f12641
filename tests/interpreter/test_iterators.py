"""Iterators and the views of a dict give what Python's give, or an error, whatever changes before they are used."""

import random

import pytest

from tcalc import TcalcError
from tcalc.engine import Settings
from tcalc.errors import Script
from tcalc.session import Session
from tests.interpreter.pasting import assert_same, in_python, in_tcalc, inputs, short
from tests.support import evaluate

STEP = "seen = []|def step(x):|  seen.append(x)|  return x > 1|"
FOLLOWED = rf"""
for i, (a, b) in enumerate(zip(v[:11], u)):|  v[i + 1] += a|v
xs = [1, 2]|for i, x in enumerate(xs):|  if i < 3: xs.append(x)|len(xs)
xs, s = [1, 2, 3], 0|for x in reversed(xs):|  xs.append(9); s = 10 * s + x|s
e = enumerate(v); v[0] = 5; sum(x for i, x in e)
d = dict(a=1); ks, vs, both = d.keys(), d.values(), d.items(); d["a"] = 5; d["b"] = 2; len(ks), sum(vs), len(both)
d, s = dict(a=1, b=1), 0|for x in d.values():|  d["b"] = 7; s += x|s
d = dict(a=v, b=u)|for k, x in zip(d.keys(), d.values()):|  d[k] = 2 * x|d["b"]
s = 0|for i, x in enumerate(reversed(v)):|  v[0] += 1; s += x|s
s = 0|for i, x in np.ndenumerate(B.T):|  B[6, 3] += 1; s += x; B.T[i] = s|B
def f(pairs):|  for w, g in pairs: w -= g|f(zip([v, u], [u, v]))|u
xs = [1, 2]; xs = (x * 2 for x in xs); xs = (x + 1 for x in xs); sum(xs)
def scaled(k): return (k * x for x in range(3))|g = scaled(2); k = 9; x = 5; sum(g)
def f(x):|  s = 2 * x|  return s|s = 0|for x in (f(x) for x in v):|  s += x|s
s = 0|for x in (sum(row) for row in [[v[0] + 1], [v[1] * 2]]):|  s += x|s
{STEP}a = sum(step(x) for x in range(4)); b = list(map(step, range(3))); a, len(b), len(seen)
"""
REFUSED = rf"""
k = 2; g = (x * k for x in [1, 2]); k = 3; sum(g)
for i, x in enumerate(v[j] for j in range(3)):|  v[i + 1] += x|v
for g in (v * c for c in [1, 2]):|  v = v - g / 4|v
for g in (v * c for c in [1, 2, 3]):|  v = v - g / 4|  if g[0] > v[0] * 2: break|v
k = 2|def f(x): return x * k|def h(x): return f(x)|m = map(h, [1, 2]); k = 3; sum(m)
a = [1]; a.extend(a[-1] * 2 for _ in range(3)); a[-1]
gs = [(i * x for x in [1, 2]) for i in range(3)]; sum(gs[0])
xs = [1, 2]|for k in [2, 3]:|  xs = (x * k for x in xs)|sum(xs)
g = (2 * x for x in v); z = zip(g, u); v += 1; list(z)[0]
{STEP}any(step(x) for x in range(5)); len(seen)
{STEP}True in map(step, range(5)); len(seen)
{STEP}[len(seen) for _ in map(step, range(5))]
{STEP}g = (step(x) for x in range(5)); len(seen)
"""


def scripts(lines):
    return [f"import numpy as np\n{line.replace('|', chr(10))}" for line in lines.strip().split("\n")]


@pytest.mark.parametrize("text", scripts(FOLLOWED), ids=short)
def test_as_in_python(text):
    assert_same(in_tcalc(text)[0], in_python(text, inputs()))


@pytest.mark.parametrize("text", scripts(REFUSED), ids=short)
def test_a_generator_that_would_give_other_items_is_refused(text):
    with pytest.raises(TcalcError, match=r"computes these items as they are used[^$]*square brackets"):
        in_tcalc(text)


def test_iterators_cannot_nest_without_end():
    with pytest.raises(TcalcError, match="nest more than"):
        evaluate("z = [1]\nfor i in range(2000): z = enumerate(z)\nlen(z)")


def test_a_list_of_keys_that_is_changed_is_a_list_of_its_own():
    assert evaluate('d = {"a": 1}; ks = d.keys(); ks.append("b"); vs = d.values(); vs[0] = 4; len(ks) + sum(vs)') == 6


def random_lines(rng):
    def iterable(depth):
        if not depth:
            return rng.choice(["xs", "v", "d.values()", "range(3)"])
        forms = ["(k * x for x in {})", "(x for x in {} if x < k + 4)", "map(f, {})", "(a * b for a, b in zip({}, v))"]
        return rng.choice([*forms, "(i + x for i, x in enumerate({}))", "{}"]).format(iterable(depth - 1))

    def change():
        return rng.choice(
            ["k += 1", "v[2] += 1", "xs[1] = s", "d['b'] = s", "s += 1", "x = 3", "other = v * 2", "pass"]
        )

    yield "import numpy as np; k, s, xs, v, d = 2, 0, [1, 2, 3], np.arange(3.), {'a': 1, 'b': 2}"
    yield "def f(x): return x + k"
    if rng.random() < 0.5:
        yield from (f"it = {iterable(rng.randrange(3))}", change(), f"for y in it: s = 2 * s + y; {change()}")
    else:
        yield from (
            f"it = enumerate({iterable(rng.randrange(2))})",
            change(),
            f"for j, y in it: s += j * y; {change()}",
        )


def test_random_programs_with_a_copy_of_the_scope_for_each_line():
    answered = 0
    for seed in range(300):
        lines, session = list(random_lines(random.Random(seed))), Session(Settings(), print)
        try:
            for line in lines:
                (session := session.fork()).run(Script(line))
        except TcalcError as error:
            assert "as they are used" in error.message, lines
            continue
        answered += 1
        assert session.force(session.value_of(Script("s"))) == in_python("\n".join([*lines, "s"]), {}), lines
    assert 150 < answered < 280
