"""What real GPUs do: it passes by default, or it is named and passes once it is allowed."""

import functools

import numpy as np
import pytest

import tcalc
from scripts.benchmarks.tensor_cores import CORES, operands, product
from tests.support import BFLOAT16, run

F32 = np.float32
PRODUCT = "float32(a) @ float32(b)"


def normal(*shape, dtype=F32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_needs(needs, *case):
    report = tcalc.check(*case)
    assert (report.verdict, report.json["needs"]) == ("wrong", needs)
    assert tcalc.check(*case, **needs)
    return report


@pytest.mark.parametrize("length", [40, 600, 5000])
@pytest.mark.parametrize("core", ["bfloat16", "float16", "float8, promoted"])
def test_tensor_cores_pass_and_a_wrong_scale_does_not(core, length):
    for _, a, b in operands(CORES[core], length):
        got, inputs = product(CORES[core], a, b), {"a": a, "b": b}
        assert tcalc.check(PRODUCT, inputs, got)
        scaled = tcalc.check(PRODUCT, inputs, got * F32(1.02 if "8" in core else 1.001))
        assert scaled.verdict == "wrong" and (core.startswith("float8") or not scaled.json["needs"])


@pytest.mark.parametrize("core", ["float8, fast", "TF32, truncated"])
def test_a_shortcut_of_a_tensor_core_is_named(core):
    for _, a, b in operands(CORES[core], 3000):
        assert_needs(CORES[core].needs, PRODUCT, {"a": a, "b": b}, product(CORES[core], a, b))


def test_truncation_excuses_no_result_that_is_too_large():
    _, a, b = list(operands(CORES["TF32, truncated"], 200))[1]
    assert not tcalc.check("a @ b", {"a": a, "b": b}, a @ b * F32(1.0007), compute="tf32")


def test_a_float32_kernel_that_truncates():
    x, y = normal(2, 3000)
    cut = ((x.astype(float) * y).view(np.uint64) >> np.uint64(29) << np.uint64(29)).view(float).astype(F32)
    assert tcalc.check("x * y", {"x": x, "y": y}, cut).verdict == "wrong"


def test_half_steps_under_a_reference_that_widens():
    x = normal(40, 100, dtype=BFLOAT16)
    got = functools.reduce(lambda y, _: np.tanh(y * x + x) * x, range(6), x)
    program = "w = float32(x); y = w; " + "y = tanh(y * w + w) * w; " * 6 + "bfloat16(y)"
    assert_needs({"compute": "bfloat16"}, program, {"x": x}, got)


def test_half_accumulation():
    x = normal(600, 80, dtype=np.float16)
    report = assert_needs({"allow": ["half-accumulation"]}, "sum(x, 0)", {"x": x}, functools.reduce(np.add, x))
    assert 'allow=["half-accumulation"]' in str(report)
    assert not tcalc.check("sum(x, 0)", {"x": x}, functools.reduce(np.add, x[8:]), allow=["half-accumulation"])


def test_a_running_sum_in_a_half_type():
    x = normal(6, 3000, dtype=BFLOAT16)
    assert_needs({"allow": ["half-accumulation"]}, "cumsum(x, 1)", {"x": x}, np.add.accumulate(x, 1))


def test_fast_math():
    x = normal(4000)
    got = np.tanh(x) * (1 + 1e-5 * np.sin(977 * x))
    assert_needs({"allow": ["fast-math"]}, "tanh(x)", {"x": x}, got)
    assert not tcalc.check("tanh(x)", {"x": x}, np.tanh(x * F32(1.001)), allow="fast-math")


def test_stochastic_rounding():
    x, y = normal(2, 5000, dtype=BFLOAT16)
    bits, inputs = (x.astype(F32) * y.astype(F32)).view(np.uint32), {"x": x, "y": y}
    chance = np.random.default_rng(1).integers(1 << 16, size=5000, dtype=np.uint32)
    got, cut = ((each >> 16).astype(np.uint16).view(BFLOAT16) for each in (bits + chance, bits))
    assert_needs({"allow": ["stochastic-rounding"]}, "x * y", inputs, got)
    assert not tcalc.check("x * y", inputs, cut, allow=["stochastic-rounding"])
    assert tcalc.check("x + y / 64 + y / 32", inputs, x + y / BFLOAT16.type(64) + y / BFLOAT16.type(32))


def test_the_command_names_flags(scratch_folder):
    np.save("x.npy", x := normal(600, 80, dtype=np.float16))
    np.save("y.npy", functools.reduce(np.add, x))
    words = ["check", "sum(x, 0)", "x=x.npy", "--got", "y.npy"]
    assert run(*words, "--format", "json", status=1).json["needs"] == {"allow": ["half-accumulation"]}
    assert "--allow half-accumulation" in run(*words, status=1).stdout
    run(*words, "--allow", "fast-math,half-accumulation", status=0)
    assert "not 'anything'" in run(*words, "--allow", "anything", status=2).stderr


def test_an_exact_zero_may_be_missed_by_the_rounding_of_its_neighbours():
    x = np.maximum(normal(30, 100), 0)
    assert tcalc.check("x * 3", {"x": x}, (x + F32(0.1)) * 3 - F32(0.1) * F32(3) + F32(2e-8))
    assert not tcalc.check("x * 3", {"x": x}, x * 3 + (x == 0) * F32(1e-4))


def test_tiny_rows_are_untested_and_do_not_spoil_a_pass():
    x = normal(20, 64) * np.where(np.arange(20) < 2, F32(1e-12), F32(1))[:, None]
    report = tcalc.check("tanh(x)", {"x": x}, np.tanh(x))
    assert report and report.json["untested"] == ["2 of the 20 rows of out are too small to tell from zeros"]


@pytest.mark.parametrize("chosen", [(3, 9), (9, 3), (3, 3), (5, 6), (3, 20), (-1, -1), (3, -11)], ids=str)
def test_an_index_is_right_only_if_it_is_among_the_tied(chosen):
    x = np.tanh(normal(8, 20))
    x[:, [3, 9]] = 2
    assert bool(tcalc.check("topk(x, 2)[1]", {"x": x}, np.tile(chosen, (8, 1)))) == (sorted(chosen) == [3, 9])


def test_a_quantised_integer_neither_wraps_nor_strays():
    x = normal(3000, dtype=BFLOAT16)
    program, steps = "int8(clip(round(x * 50), -128, 127))", np.round(x.astype(F32) * 50)
    assert tcalc.check(program, {"x": x}, steps.clip(-128, 127).astype(np.int8))
    for wrong in (steps.clip(-128, 128), (steps + 3 * (np.arange(3000) == 7)).clip(-128, 127)):
        assert tcalc.check(program, {"x": x}, wrong.astype(int).astype(np.int8)).verdict == "wrong"


def test_another_function_is_not_put_down_to_precision():
    x = normal(40, 900)
    exact, approximate = (tcalc.evaluate(source, {"x": x}) for source in ("gelu(x)", 'gelu(x, approximate="tanh")'))
    report = tcalc.check("gelu(x)", {"x": x}, approximate)
    assert (report.verdict, report.json["needs"]) == ("wrong", None)
    for got, has_hint in ((approximate, False), (exact.astype(np.float16).astype(F32), True)):
        assert (
            "precision" in [hint["kind"] for hint in tcalc.diff(got, exact).json["tensors"][0]["hints"]]
        ) == has_hint
