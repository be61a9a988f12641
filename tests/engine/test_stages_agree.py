"""Random programs through loops, fused joins and cut library calls give what the reference path gives."""

import os

import numpy as np
import pytest

from tcalc.engine import Settings
from tcalc.engine.kernels.c.routines import COMPILED
from tcalc.engine.kernels.library import HOST
from tests.engine.plans import as_if_large, plan_of
from tests.engine.random_programs import STAGED, staged_program
from tests.support import CUPY, assert_matches, evaluate, run

SEEDS = range(int(os.environ.get("TCALC_TEST_SEEDS", len(STAGED))))


def assert_close(found, wanted):
    for got, want in zip(found, wanted, strict=True):
        assert_matches(got, want, 1e-9, 1e-10 * np.abs(want).max())


@pytest.mark.parametrize("seed", SEEDS)
def test_blocks_on_any_number_of_threads(seed):
    source, inputs = staged_program(seed, (61, 64, 90)[seed % 3], (4, 16)[seed % 2], steps=3)
    with as_if_large():
        one, many = (evaluate(source, Settings(jit="never", tile=50, threads=n), **inputs) for n in (1, 3))
    assert_close(one, evaluate(source, **inputs))
    assert [array.tobytes() for array in one] == [array.tobytes() for array in many]


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_files_in_little_memory(seed):
    source, inputs = staged_program(seed, 1500, 32, steps=2)
    np.savez("in.npz", **inputs)
    given = [f"{name}=in.npz:{name}" for name in inputs]
    run(source, *given, "-o", "o.npz", "--memory", "2MB", "--jit", "never", "--seed", "0")
    assert_close(np.load("o.npz").values(), evaluate(source, **inputs))


@pytest.mark.parametrize("path", ["c", "cupy"])
@pytest.mark.parametrize(
    "source",
    [
        "index_add(a, 0, i, b)",
        "index_add(a[:2], 0, i % 2, b)",
        "conv_transpose2d(a[None], w[None, None, :3, :2], stride=(2, 1), dilation=(1, 2))",
        "a.reshape(-1, 2, 4) @ b.reshape(-1, 4, 2)[::-1]",
    ],
)
def test_routines(source, path, request):
    inputs = {name: x if name == "i" else x.astype("float32") for name, x in staged_program(0, 64, 16)[1].items()}
    settings = request.getfixturevalue("cupy") and CUPY if path == "cupy" else Settings(jit="always")
    with as_if_large():
        got = evaluate(source, settings._replace(tile=32), **inputs)
    assert_matches(got, evaluate(source, **inputs), 1e-5, 1e-6)


@pytest.mark.parametrize("dtype, wide", [("float32", "float64"), ("int64", "int64"), ("complex64", "complex128")])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_compiled_scatter_has_the_bits_of_numpy(dtype, wide, axis):
    rng = np.random.default_rng(0)
    x, index = (rng.uniform(-1, 1, (40, 40)) * 2.0 ** rng.integers(0, 63, (40, 40))).astype(dtype).T, np.arange(40) % 3
    want = np.zeros((40, 40), wide)
    np.add.at(want, (slice(None),) * axis + (index,), x.astype(wide))
    for library in (HOST, COMPILED):
        library.add_at(got := np.zeros_like(want), index, x, axis)
        assert got.tobytes() == want.tobytes()


@pytest.mark.parametrize(
    "source, shapes, held",
    [
        ("(a @ v) @ a", {"a": (8192, 4096), "v": (4096,)}, 4096),
        ("index_add(zeros(9), 0, int64(x), exp(x))", {"x": (1 << 24,)}, 9),
        ("t - grad(t[int64(i)], t)", {"t": (50000, 256), "i": (999,)}, 50000 * 256),
    ],
    ids=["both products with a matrix", "many terms", "a large table"],
)
def test_one_loop_holds_the_large_work(source, shapes, held):
    plan = plan_of(source, **shapes)
    assert str(plan).count("loop") == 1
    assert sum(buffer.size for stage in plan.stages for buffer in stage.writes) <= held + 2 * 999 + 9


@pytest.mark.parametrize("source", ["r + r.T", "r @ r", "r - mean(r, axis=0)", "r[:, ::2]", "sort(r, axis=0)"])
def test_random_numbers_are_drawn_once(source, monkeypatch):
    drawn, generator = [], np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed: drawn.append(seed) or generator(seed))
    evaluate(f"r = randn(512, 512); {source}", Settings(jit="never", tile=1 << 14))
    assert len(drawn) == 16


def test_gradients_of_one_value_share_their_backward_pass():
    from tcalc.errors import Script
    from tcalc.graph.node import ancestry
    from tcalc.session import Session

    def nodes(names):
        chain = "a = 1.0; b = 2.0; y = a * b\n" + "y = sin(y)\n" * 50
        found = Session(Settings(), print).value_of(Script(f"{chain}({''.join(f'grad(y, {n}),' for n in names)})"))
        return len(ancestry(found))

    assert nodes("ab") < nodes("a") + 10
