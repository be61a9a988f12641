"""`evaluate` keeps a program that is called again, and no call can tell."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

import tcalc
from tcalc.api.memo import Memo
from tcalc.session import Session


@pytest.fixture(autouse=True)
def empty_memo(monkeypatch):
    monkeypatch.setattr("tcalc.api.evaluation.MEMO", Memo())


def test_a_repeated_call_is_not_interpreted_again_and_sees_new_values():
    with mock.patch.object(Session, "run", autospec=True, side_effect=Session.run) as run:
        results = [tcalc.evaluate("x * k", {"x": np.full((2, 3), step).T, "k": 2}) for step in range(5)]
    assert run.call_count == 2
    assert [result.tolist() for result in results] == [[[2 * step] * 2] * 3 for step in range(5)]


def test_numbers_dtypes_and_shapes_tell_programs_apart():
    for _ in range(3):
        for k in (0.0, -0.0, 0, True, 1):
            for x in (np.ones(2, "int8"), np.ones(2, "float32"), np.ones(3, ">f4")):
                got, want = tcalc.evaluate("x * k", {"x": x, "k": k}), x * k
                assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


def test_what_depends_on_more_than_shapes_is_not_kept():
    for step in range(1, 5):
        np.save("y.npy", step)
        assert tcalc.evaluate("x[x < 3]", {"x": np.arange(4) * step}).tolist() == list(range(0, 3, step))
        assert tcalc.evaluate("zeros(n)", {"n": np.array(step)}).shape == (step,)
        assert tcalc.evaluate("load('y.npy')") == step
    assert len({float(tcalc.evaluate("rand()")) for _ in range(5)}) == 5


def test_every_call_gives_its_own_notes():
    for _ in range(3):
        tcalc.evaluate("float8_e4m3fn(x)", {"x": np.ones(1)})
    for _ in range(4):
        with pytest.warns(RuntimeWarning, match="448"):
            tcalc.evaluate("float8_e4m3fn(x)", {"x": np.full(1, 1e3)})
        with pytest.warns(RuntimeWarning):
            tcalc.evaluate("m + m", {"m": np.ones(2, bool)})


@pytest.mark.parametrize("program", ["print('x is', x.shape); x + 1", "print('x is', x.shape); x[x > 0]"])
def test_every_call_prints_once(program, capsys):
    for _ in range(4):
        tcalc.evaluate(program, {"x": np.ones(1)})
    assert capsys.readouterr().out == "x is (1,)\n" * 4


def test_no_input_is_kept_alive():
    inputs = []
    for _ in range(3):
        inputs.append(weakref.ref(x := np.ones(5)))
        tcalc.evaluate("x + 1", {"x": x})
        del x
    gc.collect()
    assert [ref() for ref in inputs] == [None] * 3


def interpretations(source, many_inputs, **options):
    with mock.patch.object(Session, "run", autospec=True, side_effect=Session.run) as run:
        return [tcalc.evaluate(source, inputs, **options) for inputs in many_inputs], run.call_count


def test_sparse_and_boolean_inputs_are_kept():
    many = [{"a": scipy.sparse.eye_array(3, k=k), "m": np.array([k, 2, 0], "i1").view(bool)} for k in (1, -1) * 3]
    results, count = interpretations("a @ (m * 1.)", many)
    assert ([result.tolist() for result in results], count) == ([[1, 0, 0], [0, 1, 1]] * 3, 2)


def test_a_kept_program_draws_anew_unless_it_has_a_seed():
    fresh, count = interpretations("rand(3) + randn(3)", [{}] * 5)
    assert (len({x.tobytes() for x in fresh}), count) == (5, 2)
    assert len({x.tobytes() for x in interpretations("rand(3)", [{}] * 5, seed=1)[0]}) == 1
    assert len({len(x) for x in interpretations("zeros(randint(10^6))", [{}] * 5)[0]}) == 5


def test_a_result_is_no_constant_of_the_kept_program():
    for _ in range(4):
        for result in tcalc.evaluate("(arange(4.) * 2, arange(4.).reshape(2, 2), x)", {"x": np.arange(4.0)}):
            assert result.max() > 0
            result[...] = 0
