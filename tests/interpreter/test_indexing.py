"""Indexing, against NumPy."""

import random

import numpy as np
import pytest

import tcalc
from tcalc.ops.shape.gather import TAKE
from tests.support import assert_matches, evaluate


def random_item(rng, lengths, inputs):
    """The source of one item of an index, and how many axes it takes. Some are out of range."""
    length, name = lengths[0] if lengths else 2, f"i{len(inputs)}"
    numbers = np.random.default_rng(rng.randrange(1 << 30))
    kind = rng.choice(["number", "slice", "slice", "None", "...", "list", "array", "array", "mask", "flag"])
    if kind == "number":
        return str(rng.randint(-length, length)), 1
    if kind == "slice":
        bounds = [rng.choice(["", str(rng.randint(-5, 5))]) for _ in range(2)]
        return ":".join([*bounds, rng.choice(["", "2", "-1", "-2"])]), 1
    if kind == "mask":
        inputs[name] = np.asarray(numbers.random(lengths[: rng.randint(0, 2)]) < 0.6)
        return name, inputs[name].ndim
    if kind in ("list", "array"):
        shape = rng.choice([(2,), (2,), (1,), (3, 1), (1, 2), (3,)] + [()] * (kind == "array"))
        index = numbers.integers(-length, length + (rng.random() < 0.1 or not length), shape)
        if kind == "list":
            return str(index.tolist()), 1
        inputs[name] = np.asarray(index, rng.choice(["int8", "int64"]))
        return name, 1
    return (rng.choice(["True", "False"]) if kind == "flag" else kind), 0


def test_random_indices_and_their_gradients(settings):
    rng, compared = random.Random(4), 0
    for _ in range(40 if settings.jit == "always" or settings.engine != "numpy" else 500):
        shape = tuple(rng.choice([1, 2, 3, 3, 4]) for _ in range(rng.randint(0, 4)))
        x, inputs, items, axis = np.arange(np.prod(shape, dtype=int)).reshape(shape), {}, [], 0
        for _ in range(rng.randint(1, len(shape) + 1)):
            item, used = random_item(rng, shape[axis:], inputs)
            items.append(item)
            axis += used
        source = f"x[{', '.join(items)},]"
        try:
            want = np.asarray(eval(source, {"x": x, **inputs}))
        except IndexError:
            with pytest.raises(tcalc.TcalcError):
                evaluate(f"{source}, {', '.join(f'sum({name})' for name in ['x', *inputs])}", settings, x=x, **inputs)
            continue
        if not want.size:
            continue
        program = f"y = {source}; y, grad(y, x, y + 1)"
        got, gradient = evaluate(program, settings, x=x.astype(float), **inputs)
        assert (source, got.tolist()) == (source, want.tolist())
        assert_matches(gradient, np.bincount(want.ravel(), want.ravel() + 1.0, x.size).reshape(shape))
        compared += 1
    assert compared > 10


@pytest.mark.parametrize("index", ["[]", "x > 9", "0:0", "False", "zeros((2, 0))"])
def test_nothing_selected(index):
    x = np.arange(3.0)
    got, gradient = evaluate(f"x[{index}], grad(x[{index}], x)", x=x)
    assert got.shape == {"False": (0, 3), "zeros((2, 0))": (2, 0)}.get(index, (0,))
    assert_matches(gradient, np.zeros(3))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "uint8", "uint64"])
def test_whole_values_of_any_dtype_are_indices(dtype, settings):
    assert evaluate(f"arange(300)[{dtype}([2, 0, 255])]", settings).tolist() == [2, 0, 255]


@pytest.mark.parametrize(
    ("index", "words"),
    [
        (np.array([0, 3]), "index 3 is out of range for axis 0 of length 3"),
        (np.array([-4], "int8"), "index -4 is out of range"),
        (np.array([2**64 - 1], "uint64"), "index 18446744073709551615 is out of range"),
        (np.array([1.5]), "whole number, not 1.5"),
        (np.array([np.nan]), "whole number, not nan"),
        (np.array([np.inf]), "index inf is out of range"),
    ],
)
@pytest.mark.parametrize("source", ["x[i]", "grad(x[i], x)"])
def test_bad_indices_in_data_are_errors_at_their_place(source, index, words, settings):
    with pytest.raises(tcalc.TcalcError, match=words) as caught:
        evaluate(source, settings, x=np.ones(3), i=index)
    assert [span.text for span in caught.value.spans] == ["x[i]"]


def test_indices_need_no_data_to_compile_and_masks_do():
    declared = {"x": ((4,), "float32"), "i": ((2, 2), "int32")}
    pick = tcalc.compile("x[i] + x[argmax(x)]", declared)
    assert pick({"x": np.float32([1, 9, 2, 3]), "i": np.int32([[0, 3], [2, 2]])}).tolist() == [[10, 12], [11, 11]]
    with pytest.raises(tcalc.TcalcError, match="depends on the values of an input") as caught:
        tcalc.compile("x[x > 0]", declared)
    assert [span.text for span in caught.value.spans] == ["x > 0"]


@pytest.mark.parametrize("index", ["[2, 2]", "x > 0", "2:", "2", "int8(2)"])
def test_what_is_not_selected_gets_no_gradient(index, settings):
    got = evaluate(f"x = [-1, 0, 4]; grad(mean(sqrt(x)[{index}]), x)", settings)
    assert got.tolist() == [0, 0, 0.25]


def test_repeated_indices_accumulate_wide(settings):
    assert evaluate("x = bf16([1, 2]); grad(x[zeros(1000)], x)", settings).tolist() == [1000, 0]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_gather_reads_only_the_stretches_that_it_needs(axis):
    x, index, boxes = np.arange(3_000_000).reshape(1500, 2000), np.array([1400, 3, 5, 3]), []

    def read(box):
        boxes.append(box[axis])
        return x[np.ix_(*box)]

    assert_matches(TAKE.piecewise(read, x.shape, index, axis=axis, distinct=False), x.take(index, axis))
    assert boxes == [range(3, 6), range(1400, 1401)]


def test_jacobians_pass_through_gathers():
    got = evaluate("x = [3, 1, 2]; jacobian(x[[0, 0, 2]] * sort(x), x)")
    assert got.tolist() == [[1, 3, 0], [2, 0, 3], [2, 0, 3]]


@pytest.mark.parametrize("place", ["0, 1", ":, [1]", "[0], [1]"])
def test_an_assignment_keeps_long_integers_exact(place):
    source = f"x = np.array([[2**70 + 1, 2], [3, 4]]); x[{place}] = 2**61 + 1"
    exec(source, names := {"np": np})
    assert evaluate(f"{source}; x % 10").tolist() == (names["x"] % 10).tolist()
