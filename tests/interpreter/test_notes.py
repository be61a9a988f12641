"""Notes for habits that mean something else here, and no note where the user plainly asked."""

import pytest

from tests.support import run

GIVEN = ["c=ones((2, 1))", "v=ones(2)", "u=uint8([100, 200])", "h=f16([1, 2])"]


def notes(source):
    return run(source, *GIVEN).stderr.splitlines()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("u * [2, 2]", "stays uint8"),
        ("k = [2, 2]; k + u", "stays uint8"),
        ("u @ [[2], [2]]", "stays uint8"),
        ("dot(int16(u), [300, 300])", "stays int16"),
        ("h * [1e5, 1]", "cannot hold 100000"),
        ("k = [[1e-9], [1]] * 2.0; h + k.T", "cannot hold 2e-09"),
        ("h - [2049, 1]", "cannot hold 2049"),
        ("float32(h) * [1e300, 1]", "stays float32"),
        ("(v > 0) + (v < 2)", "`or`"),
        ("m = v > 0; m + True", "`or`"),
        ("v.sort(); v", "write v = v.sort()"),
        ("v + 1\nv", "goes nowhere"),
        ("y = v; y[0] = 5; v", "would change v too"),
        ("f(a) = a.fill(0); r = f(v); v", "would change v too"),
        ("zeros([2] * 3)", "longer list"),
        ("c - v", "(2, 1) with (2,)"),
        ("maximum(v, c)", "(2, 1) with (2,)"),
        ("[[1], [2]] * [1, 2]", "(2, 1) with (2,)"),
        ("f(a) = a - v; f(c) + f(c)", "(2, 1) with (2,)"),
        ("eye(2) @ v[:, None] - v", "(2, 1) with (2,)"),
    ],
)
def test_a_habit_gets_a_note(source, words):
    found = notes(source)
    assert words in found[0] and len(found) == 1 + source.startswith("[[1 -2]")


@pytest.mark.parametrize(
    "source",
    [
        "u * 2",
        "y = v.copy(); y[0] = 5; v",
        "y = v; y[0] = 5; y",
        "u[[1, 0]] + concatenate([u, [1]])[1:]",
        "u > [1, 2]",
        "uint64(u) / int64(u) + (uint64(u) > int64(u)) + uint64(u)[int64([0, 1])]",
        "int64(u) * [2, 2] + u * [0.5, 1]",
        "h * [0.1, 3] + float32(h) * [1e5, 0.3]",
        "True + True + (v > 0) * 1",
        "v + 1; ans * 2",
        "[1, 2] * 3 + [3, 4]",
        "sum([1, 2] * 2)",
        "[1 - 2, 3-4, -5]",
        "c - v[None, :]",
        "c - ones(3)",
        "outer(c, v)",
        "where(eye(2), c, v)",
        "v[:, None] - v",
        "i = v[:, np.newaxis]; j = 2 * i; v <= j",
        "eye(2)[:, 0, None] * v + expand_dims(v, 1) * v",
    ],
)
def test_what_was_plainly_meant_gets_no_note(source):
    assert not notes(source)


def test_notes_of_one_kind_stop_after_a_few():
    assert len(notes(" + ".join(f"(c - {k}*v)" for k in range(50)))) == 4
