"""Long loops: their limits, and gradient steps that keep no history."""

import numpy as np
import pytest

from tcalc import TcalcError
from tcalc.errors import LimitError, Script
from tcalc.graph.node import ancestry
from tcalc.interpreter.control import limits, truncation
from tcalc.interpreter.values import nodes_in
from tcalc.session import Session
from tests.support import PATHS, evaluate

FIT = "t = linspace(0, 4, 20); y = 2.5*exp(-0.7*t)\nloss(p) = mean((p[0]*exp(-p[1]*t) - y)^2)\np = [1, 1]; m = 0*p\n"
STEPS = {
    "plain": "p -= 0.2*grad(loss(p), p)",
    "momentum": "m = 0.8*m + grad(loss(p), p); p = p - 0.05*m",
    "schedule": "p -= grad(loss(p), p) * 0.3/(1 + i/20) * (1 - 0.9^(i + 1))",
    "branch": "p -= (0.3 if i < 25 else 0.1) * grad(loss(p), p)",
    "branch on data": "p -= (0.3 if loss(p) > 0.02 else 0.1) * grad(loss(p), p)",
    "batches": "k = i % 4; p -= 0.1*grad(mean((p[0]*exp(-p[1]*t[k::4]) - y[k::4])^2), p)",
    "one sample": "p -= 0.05*grad((p[0]*exp(-p[1]*t[i % 20]) - y[i % 20])^2, p)",
    "random": "p -= 0.1*grad(loss(p), p) + 0.01*randn(2)",
    "record": "m[i % 2] = loss(p); p -= 0.2*grad(loss(p), p)",
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_loop_gives_what_its_passes_give_one_by_one(step):
    unrolled = "".join(f"i = {i}; {step}\n" for i in range(40))
    got = evaluate(f"{FIT}for i in range(40):\n  {step}\n(p, m, i)")
    for pair in zip(got, evaluate(f"{FIT}{unrolled}(p, m, i)"), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-12)


def test_a_replayed_loop_prints_records_and_breaks_as_an_interpreted_one(monkeypatch, capsys):
    body = "  l = loss(p); log.append(l)\n  if i % 30 == 0: print(i, l)\n  if l < 1e-3: break\n  p -= 0.2*grad(l, p)\n"
    source = f"{FIT}log = []\nfor i in range(500):\n{body}(array(log), p, i)"
    got, printed = evaluate(source), capsys.readouterr().err
    monkeypatch.setattr(truncation, "replay", lambda *arguments: 0)
    for pair in zip(got, evaluate(source), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-12)
    assert 30 < got[2] < 499 and printed == capsys.readouterr().err and printed.count("\n") == got[2] // 30 + 1


def test_epochs_of_minibatches_are_replayed(monkeypatch):
    step = "m = 0.5*m + grad(mean((p[0]*exp(-p[1]*t[k::10]) - y[k::10])^2), p); p -= 0.02*m"
    source, counts, replay = f"{FIT}for i in range(18):\n  for k in range(10): {step}\np, m", [], truncation.replay
    monkeypatch.setattr(truncation, "replay", lambda *arguments: counts.append(replay(*arguments)) or counts[-1])
    got = evaluate(source)
    monkeypatch.setattr(truncation, "replay", lambda *arguments: 0)
    np.testing.assert_allclose(got, evaluate(source), rtol=1e-12)
    assert counts == [9]


@pytest.mark.parametrize("step", ["plain", "momentum", "batches", "random"])
def test_steps_keep_no_history(step):
    def size(count):
        session = Session(PATHS["reference"], print, seed=0)
        session.run(Script(f"{FIT}for i in range({count}):\n  {STEPS[step]}"))
        return len(ancestry(nodes_in(session.scope.names.values()))) + len(session.known)

    assert size(128) <= size(32) + 10


def test_a_gradient_passes_through_a_loop_with_no_steps():
    assert evaluate("a = 1.01; x = 1\nfor i in range(300):\n  if x > 0: x = x*a\ngrad(x, a)") == pytest.approx(
        300 * 1.01**299
    )


def test_a_gradient_into_dropped_history_is_an_error():
    with pytest.raises(TcalcError, match="not kept"):
        evaluate(f"{FIT}for i in range(60):\n  m = 0.8*m + grad(loss(p), p); p -= 0.05*m\ngrad(m, y)")


@pytest.mark.parametrize(
    "source",
    [
        "for i in range(10^12): x = 1",
        "for i in range(2000):\n  for j in range(2000): x = 1",
        "for row in zeros((10^7, 2)): x = 1",
        "[0 for i in range(10^6)]",
        "sum(i for i in range(10^15))",
        "list(range(10^9))",
        "a, *b = range(10^9)",
        "xs = list(range(9))\nfor i in range(99): xs += xs",
        "s = 'ab'\nfor i in range(99): s += s",
        "import math; [0] * 10**9",
        "f'{1:99999999}'",
        "'%99999999d' % 1",
        "apply = np.apply_along_axis(sum, 1, zeros((10^7, 2)))",
    ],
)
def test_what_would_not_end_is_refused_at_once(source):
    with pytest.raises(LimitError):
        evaluate(source)


@pytest.mark.parametrize(
    "source",
    [
        "x = 0.5\nfor i in range(9999): x = sin(x)",
        "x = 0.5\nfor i in range(9999):\n  if i >= 0: x = sin(x)",
        "def f(x):\n  for i in range(9999): x = sin(x)\n  return x\nf(0.5)",
        "x = arange(9999); t = 0\nfor i in range(99):\n  if i >= 0: t += sum(x[x > i])",
        "[sin(sin(i)) for i in range(9999)]",
    ],
)
def test_a_growing_graph_meets_its_limit(source, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 1000)
    monkeypatch.setattr(limits, "_FIRST_FORECAST", 200)
    monkeypatch.setattr("tcalc.interpreter.control.truncation.replay", lambda *state: 0)  # or it would not grow
    with pytest.raises(LimitError, match="a graph of more than 1,000"):
        evaluate(source)


def test_naming_a_dict_counts_as_work_and_filling_it_does_not(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EVALUATIONS", 20_000)
    evaluate("d = {}\nfor i in range(999): d[i] = i\nlen(d)")
    with pytest.raises(LimitError, match="operations"):
        evaluate("d = {}\nfor i in range(999): d[i] = i; e = d\nlen(d)")


def test_a_replayed_whole_number_may_become_infinite():
    assert evaluate(f"{FIT}n = 2\nfor i in range(24):\n  n //= 0\n  {STEPS['plain']}\nn") == np.inf
