"""A replayed loop gives exactly what an interpreted one gives: the same bits, dtypes and errors."""

import os
import random

import numpy as np
import pytest

from tcalc import TcalcError
from tcalc.graph.node import ancestry
from tcalc.interpreter.control import truncation
from tcalc.session import Session
from tests.support import evaluate

BEFORE = """w = [1., 2]; x = 0.5; flag = True; v = [1, 2]; small = int8([1, 2]); log = []; alias = []
d = {{'a': 1., 'b': 2.}}; pair = (1., 2.); a = {}; b = {}; k = {}
"""
STARTS = ["0", "1", "-3", "2^31", "2^53 - 20", "-2^53 + 20", "2^60", "3^50"]
STATEMENTS = [
    "k += 1",
    "k -= i",
    "k = k * 3 % 1000003",
    "k = (k * 6364136223846793005 + 1) % 2^64",
    "a, b = b, a + b",
    "a, b = b, a",
    "a = a * 3",
    "a = a // 2 - b",
    "b = 3^i % 7",
    "b = 3^(i - 14) % 5",
    "b = 1 << 3*i",
    "b = k & 255",
    "a = max(a, k) + 1",
    "a = a + (i % 3 == 0)",
    "b = where(w[0] > 2.9, b + 1, 0)",
    "b = where(i > 20, 2^60 + 1, b)",
    "v = v * 5 + i",
    "flag = ~flag",
    "x = x + (k + 1 - k)",
    "x = x * 0.9 + 1.1^(i % 7)",
    "x = x + sum(small * 2^(i % 6))",
    "x = x + sum(small + i * 5)",
    "unused = small + i * 5; unused = 0",
    "small = small * 3",
    "d = {key: d[key] + (1 if key == 'a' else 10) for key in reversed(list(d))}",
    "d = {'b': d['a'] + 1, 'a': d['b'] * 2}",
    "d['a'] += x",
    "pair = (pair[1], pair[0] + 1)",
    "log.append(k)",
    "log.append(w[0]); alias = log",
    "alias = log",
    "y = x; x = y + 1",
    "b = a",
    "if i % 11 == 0: k = -k",
    "if k > 2^53: a += 1",
]
# Whole numbers are printed, and so show all their digits and whether they are still exact.
AFTER = """print(a, b, k, v, log, list(d), (a + 1)^3, [(n + 1)^3 for n in log])
(w, x, flag, small, len(alias), d['a'], d['b'], *pair)"""


def outcome(source, capsys):
    try:
        found = [(value.dtype, value.tobytes()) for value in evaluate(source)]
    except TcalcError as error:
        found = error.message
    return found, capsys.readouterr().err


def program(chosen):
    body = "".join(f"  {statement}\n" for statement in chosen.sample(STATEMENTS, chosen.randint(1, 3)))
    loop = f"for i in range({chosen.choice([26, 45])}):\n  w -= 0.1 * grad(sum((w - 3)^2), w)\n{body}"
    return BEFORE.format(*chosen.choices(STARTS, [6, 6, 6, 3, 3, 3, 1, 1], k=3)) + loop + AFTER


@pytest.mark.parametrize("seed", range(int(os.environ.get("TCALC_FUZZ_ROUNDS", 6))))
def test_random_loops(seed, monkeypatch, capsys):
    chosen, replayed, replay = random.Random(seed), [], truncation.replay
    for _ in range(20):
        source = program(chosen)
        monkeypatch.setattr(truncation, "replay", lambda *state: replayed.append(replay(*state)) or replayed[-1])
        got = outcome(source, capsys)
        monkeypatch.setattr(truncation, "replay", lambda *state: 0)
        assert got == outcome(source, capsys), source
    assert any(replayed)


@pytest.mark.parametrize(
    "before, body, result, want",
    [
        ("k = 2^53 - 20", "k += 1", "k - 2^53", 80),
        ("a = 0; b = 1", "a, b = b, a + b", "a % 1000", 75),
        ("h = []; g = []", "h.append(w); g = h", "len(g)", 100),
        ("k = 1", "k = k * 3 % 101", "k^40 % 1000", pow(3, 100, 101) ** 40 % 1000),
    ],
)
def test_values(before, body, result, want):
    assert evaluate(f"w = 1; {before}\nfor i in range(100):\n  w -= grad(w^2, w)/9; {body}\n{result}") == want


def test_counters_and_their_arithmetic_are_replayed(monkeypatch):
    replayed, replay = [], truncation.replay
    monkeypatch.setattr(truncation, "replay", lambda *state: replayed.append(replay(*state)) or replayed[-1])
    evaluate("w = 1; t = 0\nfor i in range(100):\n  t += 1; w -= grad(w^2, w) * (1 - 0.9^t) * 0.99^i / (9 + i*i)\nw")
    assert sum(replayed) > 80


@pytest.mark.parametrize(
    "loop",
    [
        "for i in range(200):\n  w -= 0.01 * w * m['b']",
        "for i in reversed(range(200)):\n  w = w / 2 + i",
        "steps = reversed(range(200))\nfor i in steps:\n  w = w / 2 + i",
    ],
)
def test_a_checkpoints_tensor_and_a_countdown_are_replayed(monkeypatch, loop):
    replayed, replay = [], truncation.replay
    monkeypatch.setattr(truncation, "replay", lambda *state: replayed.append(replay(*state)) or replayed[-1])
    evaluate(f"import numpy; w = m['a']\n{loop}\nw", m={"a": np.ones(2), "b": np.ones(2)})
    assert sum(replayed) > 180


def test_without_an_import_a_reversed_range_is_a_range():
    assert evaluate("r = reversed(range(3)); r * 2").tolist() == [4, 2, 0]


def test_an_epoch_does_not_compute_the_steps_of_earlier_ones_again(monkeypatch):
    sizes, keep = [], Session.keep

    def counted(session, nodes, **options):
        sizes.append(len(ancestry(nodes, lambda node: node not in session.known)))
        keep(session, nodes, **options)

    monkeypatch.setattr(Session, "keep", counted)
    epoch = "for k in range(10):\n    p = p - 0.1 * torch.autograd.grad((p * p).sum(), p)[0]"
    found = evaluate(f"p = torch.ones(1, dtype=torch.float64, requires_grad=True)\nfor i in range(6):\n  {epoch}\np")
    assert found.item() == pytest.approx(0.8**60)
    assert max(sizes) < 1.5 * sizes[0]
