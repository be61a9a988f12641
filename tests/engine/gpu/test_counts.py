"""What work costs, counted and not timed: Python's calls, launches, and the bytes that those move."""

import sys

import numpy as np
import pytest

import tcalc
from scripts.benchmarks.peers.gpu_workloads import WORKLOADS
from tests.engine.gpu.double.cuda import counted
from tests.engine.gpu.listing import launches_for
from tests.support import ON_A_GPU, assert_matches, evaluate

pytestmark = pytest.mark.usefixtures("cupy")
on_the_double = pytest.mark.skipif(ON_A_GPU, reason="it reads the double's counters")
X, Y = np.random.default_rng(0).integers(1, 9, (2, 96, 64)).astype(np.float32)

# The most launches, and the most MB that they may read and write: what a kernel written for that one job needs.
BUDGETS = {
    "softmax": (1, 537),
    "half rms norm": (1, 269),
    "layer norm gradient": (2, 1141),
    "cumsum rows": (1, 537),
    "cumsum vector": (3, 806),
    "cumsum columns": (3, 824),
    "embedding": (2, 476),  # with one launch, the host would have to wait for its end to learn of a bad index
    "embedding gradient": (6, 1100),
    "sort rows": (1, 135),
    "short rows": (1, 403),
    "small matmuls": (1, 403),
    "transpose": (1, 537),
    "half matmul": (1, 101),
}


@pytest.mark.parametrize("name", BUDGETS)
def test_launches_and_bytes(name):
    launches, (most, megabytes) = launches_for(WORKLOADS[name]), BUDGETS[name]
    assert len(launches) <= most and sum(launch.bytes for launch in launches) <= megabytes * 1e6


def python_calls(call):
    """Those of tcalc's own functions, and of any that they call but for the double's."""
    found = []

    def note(frame, event, _):
        if event == "call" and "/tcalc/" in frame.f_back.f_code.co_filename + frame.f_code.co_filename:
            found.extend([frame.f_code.co_name] * ("/double/" not in frame.f_code.co_filename))

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return len(found)


@on_the_double
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        "x + y",
        "p = x^y; (p, grad(p, x), grad(p, y))",
        "(x - mean(x, axis=0)) / std(y, axis=0)",
        "softmax(x @ y.T) @ x",
        "x[int64(y[0])] * 2",
        "cumsum(sort(x), axis=0) + argmax(y)",
    ],
)
def test_a_warm_call_only_launches(cupy, source, is_compiled):
    declared = {"x": (X.shape, "float32"), "y": (Y.shape, "float32")}
    call = tcalc.compile(source, declared, engine="cupy") if is_compiled else None
    call = call or (lambda inputs: tcalc.evaluate(source, inputs, engine="cupy"))
    for _ in range(2):
        call({"x": cupy.asarray(X), "y": cupy.asarray(Y)})
    swapped, found = {"x": cupy.asarray(Y), "y": cupy.asarray(X)}, []
    with counted() as counts:
        calls = python_calls(lambda: found.append(call(swapped)))
    assert 0 < calls <= 30 + 5 * counts.launches
    assert (counts.waits, counts.memory_queries, counts.bytes_in, counts.bytes_out) == (0, 0, 0, 0)
    wanted = evaluate(source, x=Y, y=X)
    for got, want in zip(*(each if isinstance(each, tuple) else [each] for each in (*found, wanted)), strict=True):
        assert_matches(got.get(), want, 1e-4, 1e-5)


def test_a_warm_call_follows_strides_alignment_numbers_and_names(cupy):
    there = cupy.asarray(X)
    views = [
        lambda a: a[:8, :8],
        lambda a: a[:8, 1:9],
        lambda a: a[8:16, 4:12],
        lambda a: a[:8, :8].T,
        lambda a: a[7::-1, :8],
    ]
    for _ in range(3):
        for view in views:
            for k in (2, 2.5, -0.0, 0.0):
                inputs = {"k": k, "x": view(there), "y": there[8:16, :8]}
                got = tcalc.evaluate("x * k - 0 * y * [1, 2, 3, 4, 5, 6, 7, 8]", inputs, engine="cupy").get()
                assert got.tobytes() == (view(X) * k - 0 * X[8:16, :8]).astype(got.dtype).tobytes()
        for names in ("xy", "yx"):
            inputs = dict(zip(names, (there[0], there[1]), strict=True))
            assert_matches(
                tcalc.evaluate("x - y", inputs, engine="cupy").get(), (X[0] - X[1]) * (names < "y" or -1), rtol=0
            )


def test_each_warm_call_gives_its_own_note(cupy):
    small, large = cupy.asarray(np.ones(3)), cupy.asarray(np.full(3, 1e3))
    for _ in range(3):
        tcalc.evaluate("float8_e4m3fn(a)", {"a": small}, engine="cupy")
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="448"):
            tcalc.evaluate("float8_e4m3fn(a)", {"a": large}, engine="cupy")


def test_a_warm_call_keeps_its_guards(cupy):
    def call(source, *values):
        return tcalc.evaluate(source, {"a": cupy.asarray(np.array(values))}, engine="cupy").get().tolist()

    for _ in range(3):
        assert call("int8(a)", 1.5, 2.0, 3.0) == [1, 2, 3] and call("cumsum(a)", 1.0, 2.0, 3.0) == [1, 3, 6]
    there = {"a": cupy.asarray(np.ones(3))}
    assert ON_A_GPU or python_calls(lambda: tcalc.evaluate("int8(a)", there, engine="cupy")) < 100
    assert call("cumsum(a)", 1e308, 1e308, -1e308) == [1e308, np.inf, 1e308]
    with pytest.raises(tcalc.TcalcError, match="overflow"):
        call("int8(a)", 1.0, 2.0, 300.0)


def test_a_loop_over_blocks_is_one_list(cupy, monkeypatch):
    monkeypatch.setattr("tcalc.engine.plan.loop_fusion._BLOCKS_IN_A_DEVICE", 1 << 20)
    monkeypatch.setattr("tcalc.engine.gpu.device.Gpu.capacity", lambda gpu: 1 << 33)
    source, x, y = "s = softmax(x @ y.T / 99) @ y; (s, grad(s, y, x))", X.reshape(-1, 8)[:200], Y.reshape(-1, 8)[:200]
    program = tcalc.compile(source, dict.fromkeys("xy", (x.shape, "float32")), engine="cupy")
    assert "loop" in str(program._program.plan())
    program(inputs := {"x": cupy.asarray(x), "y": cupy.asarray(y)})
    with counted() as counts:
        calls = python_calls(lambda: program(inputs))
    assert ON_A_GPU or (calls < counts.launches and not counts.waits)
    for got, want in zip(program(inputs), evaluate(source, x=x, y=y), strict=True):
        assert_matches(got.get(), want, 1e-4, 1e-3)
