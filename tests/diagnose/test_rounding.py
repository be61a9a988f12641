"""The model of rounding: honest kernels pass, and planted faults do not."""

import functools

import numpy as np
import pytest
from scipy import fft, linalg, special

from tests.diagnose.checking import checker, finding, verdicts_on_kernel
from tests.diagnose.kernels import DTYPES, KERNELS, STYLES
from tests.ops.samples import all_rows
from tests.support import BFLOAT16, PATHS, evaluate, widen

F32 = np.float32


def normal(*shape, dtype=F32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def verdict(*arguments, **inputs):
    return finding(*arguments, **inputs).verdict


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_honest_kernels_pass_and_faulty_ones_fail(kernel, dtype):
    expected = ["rounding"] * len(STYLES) + ["wrong"]
    if kernel == "matmul" and dtype != "float32":
        expected[STYLES.index("each op, pairwise")] = "wrong"  # A matrix product must accumulate in float32.
    assert verdicts_on_kernel(kernel, dtype) == expected


@pytest.mark.parametrize("row", [row for row in all_rows() if {"f", "c"} & set(row.kinds)], ids=str)
def test_every_function_and_gradient_is_modelled(row):
    """The inputs are scaled first, so that each function has a rounding error to pass on."""
    dtype = np.float64 if row.source.startswith(("float64", "complex128")) else F32
    inputs = row.inputs | {name: row.inputs[name].astype(dtype) for name in row.varied}
    source = "".join(f"{name} = {name} * 0.9731; " for name in row.varied) + f"result = dense({row.source})"
    programs = [source]
    if row.orders and row.varied and evaluate(source, **inputs).dtype.kind in "fc":
        programs.append(f"{source}; grad(result * (result + 1), {row.varied[0]})")
    for program in programs:
        honest, check = evaluate(program, **inputs), checker(program, **inputs)
        # spacing is the difference of two neighbours, which no model of rounding can bound.
        assert check(honest).verdict == ("inconclusive" if row.source.startswith("spacing") else "rounding")
        if honest.dtype.kind in "fc" and np.isfinite(honest).any():
            # A value of that histogram lies on the edge of a bin, so an honest kernel may count it in either.
            step = (0.3 if "density=True" in row.source else 0.01) * (1 + abs(honest[np.isfinite(honest)]).max())
            assert check(honest + step).verdict != "rounding"


@pytest.mark.parametrize("path", ["tiles", "c"])
def test_the_model_is_the_same_on_every_path(path):
    x = normal(3, 40)
    got = evaluate("softmax(x * 1.1) @ x.T", x=x)
    scores = [checker("softmax(x * 1.1) @ x.T", "out", PATHS[each], x=x)(got).score for each in ("reference", path)]
    assert scores[1] == pytest.approx(scores[0], rel=1e-4)


A, B = normal(60, 60), normal(60, 4, seed=1)
SPD = A @ A.T + np.eye(60, dtype=F32)


@pytest.mark.parametrize(
    "program, kernel",
    [
        ("solve(a, b)", lambda: linalg.lu_solve(linalg.lu_factor(A), B)),
        ("inv(a)", lambda: linalg.lapack.sgetri(*linalg.lapack.sgetrf(A)[:2])[0]),
        ("cholesky(s)", lambda: linalg.lapack.spotrf(SPD, lower=True)[0]),
        ("eigvalsh(s)", lambda: linalg.lapack.ssyev(SPD)[0]),
        ("svdvals(a)", lambda: linalg.svdvals(A)),
        ("fft(a)", lambda: fft.fft(A)),
        ("cumsum(a)", lambda: np.cumsum(A)),
        ("cumprod(1 + a/8, 1)", lambda: np.cumprod(1 + A / 8, 1)),
        ("sort(exp(a))", lambda: np.sort(np.exp(A))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_library_routines_in_single_precision(program, kernel):
    got = kernel()
    assert got.real.dtype == F32
    check = checker(program, a=A, b=B, s=SPD)
    assert [check(got).verdict, check(got * F32(1.01)).verdict] == ["rounding", "wrong"]


def test_inputs_finer_than_got_may_be_rounded_first():
    x, y = normal(2, 500, dtype=np.float64) + 10
    assert verdict("x - y", x.astype(BFLOAT16) - y.astype(BFLOAT16), x=x, y=y) == "rounding"
    x, y = (widen(side.astype(BFLOAT16)) for side in (x, y))
    assert verdict("x - y", (x - y + 0.03).astype(BFLOAT16), x=x, y=y) == "wrong"


def test_got_sets_the_precision_unless_the_program_casts():
    a, b = normal(2, 40, 40)
    got = a.astype(np.float16).astype(F32) @ b
    assert verdict("a @ b", got, a=a, b=b) == "wrong"
    assert verdict("float16(a) @ b", got, a=a, b=b) == "rounding"
    a, b = a.astype(BFLOAT16), b.astype(BFLOAT16)
    assert verdict("a @ b", a.astype(F32) @ b.astype(F32), a=a, b=b) == "rounding"
    widened = finding("a * b", (a * b).astype(F32), a=a, b=b)
    assert widened.verdict == "wrong" and "save its output as bfloat16" in widened.comparison.hints[0].text


def test_float64_kernels_over_the_whole_range():
    x = np.linspace(-740, 700, 999)
    assert verdict("exp(x) * 3", np.exp(x) * 3, x=x) == "rounding"
    for part in (x[:300], x[-300:]):
        assert verdict("exp(x) * 3", np.exp(part) * (3 + 1e-9), x=part) == "wrong"


@pytest.mark.parametrize("dtype", DTYPES.values())
def test_subnormal_and_overflowing_results(dtype):
    x = np.linspace(-110, 110, 2001).astype(dtype)
    with np.errstate(all="ignore"):
        got = np.exp(x.astype(F32)).astype(dtype)
        logistic = dtype(1) / (dtype(1) + np.exp(-x))
    assert verdict("exp(x)", got, x=x) == "rounding"
    assert verdict("sigmoid(x)", logistic, x=x) == "rounding"
    assert verdict("exp(x)", np.where(x > 5, dtype(np.inf), got), x=x) == "wrong"
    assert verdict("exp(x)", np.where(np.isinf(got), -got, got), x=x) == "wrong"
    for false in (dtype(0), dtype(np.nan)):
        assert verdict("exp(x)", np.where(np.isinf(got), false, got), x=x) == "wrong"
    flushed = np.where(got < (6e-5 if dtype is np.float16 else 1e-38), dtype(0), got)
    assert verdict("exp(x)", flushed, x=x) == ("wrong" if dtype is np.float16 else "rounding")


def test_nan_must_be_where_the_formula_has_it():
    x = F32([-1, 0, 4, np.inf, np.nan])
    with np.errstate(all="ignore"):
        assert verdict("log(x)", np.log(x), x=x) == "rounding"
        assert verdict("log(x)", np.log(abs(x)), x=x) == "wrong"
        assert verdict("log(x)", np.log(x) * F32([1, 1, np.nan, 1, 1]), x=x) == "wrong"


def test_an_overflow_is_a_fault_unless_the_formula_asks_for_it():
    x = (normal(4, 9) + 12).astype(np.float16)
    with np.errstate(all="ignore"):
        naive = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    assert verdict("softmax(x)", naive, x=x) == "wrong"
    found = finding("exp(x) / sum(exp(x), 1, keepdims=True)", naive, x=x)
    assert (found.verdict, found.doubt.kind, found.doubt.span.text) == ("inconclusive", "overflow", "exp(x)")


def test_a_root_of_what_rounding_made_negative_is_inconclusive():
    x = (normal(50, 64) + 100).astype(np.float16)
    program = "sqrt(mean(x^2, 1) - mean(x, 1)^2)"
    got = evaluate(program, x=x)
    assert np.isnan(got).any()
    assert finding(program, got, x=x).doubt.kind == "unbounded"
    assert verdict("sqrt(x * x - 1) + 100", np.float16([np.nan, 0]), x=np.float16([1, 5])) == "wrong"


def test_a_sum_that_rounds_one_way_is_not_called_wrong():
    x = np.full(60_000, 0.1, F32)
    assert verdict("sum(x)", np.cumsum(x)[-1], x=x) == "rounding"
    assert verdict("sum(x)", x[:-600].sum(), x=x) == "wrong"


def test_a_half_accumulator_is_a_fault():
    x = np.ones(3000, BFLOAT16)
    assert verdict("sum(x)", np.array(256, BFLOAT16), x=x) == "wrong"
    x = normal(1000, 40, dtype=BFLOAT16)
    found = finding("sum(x, 0)", functools.reduce(np.add, x), x=x)
    assert found.verdict == "wrong" and "an accumulator in bfloat16" in found.comparison.hints[0].text


def test_the_gradient_of_logsumexp_may_start_from_its_rounded_result():
    x = (30 * normal(16, 200)).astype(BFLOAT16)
    total = special.logsumexp(widen(x), -1, keepdims=True).astype(BFLOAT16)
    check = checker("logsumexp(x, -1)", "grad_x", x=x)
    assert [check(got).verdict for got in (np.exp(x - total), np.exp(x - total)[::-1])] == ["rounding", "wrong"]


def test_a_gradient_may_go_to_any_of_equal_maxima():
    x = np.round(2 * normal(40, 50))
    is_top = (x == x.max(1, keepdims=True)).astype(F32)
    check = checker("take_along_axis(x, argmax(x, 1, keepdims=True), 1)", "grad_x", x=x)
    assert [check(got).verdict for got in (is_top / is_top.sum(1, keepdims=True), 1 - is_top)] == ["rounding", "wrong"]
    assert check(is_top * (is_top.sum(1, keepdims=True) == 1)).verdict == "inconclusive"
    assert verdict("argmax(x, 1)", 49 - x[:, ::-1].argmax(1), x=x) == "wrong"


def test_integers_are_exact_but_for_what_rounding_may_flip():
    big = np.array([2**60, 5])
    assert verdict("x + 1", big + 1, x=big) == "rounding"
    assert verdict("x + 1", big + np.array([2, 1]), x=big) == "wrong"
    x, w = normal(2, 400, 30, dtype=BFLOAT16)
    assert verdict("argmax(x * w, 1)", (x * w).astype(F32).argmax(1), x=x, w=w) == "rounding"
    assert verdict("argmax(x * w, 1)", x.astype(F32).argmax(1), x=x, w=w) == "wrong"
    assert verdict("x * w > 0.3", x * w > BFLOAT16.type(0.3), x=x, w=w) == "rounding"
    assert verdict("x * w > 0.3", x * w > 0.5, x=x, w=w) == "wrong"
    order = np.argsort((x * w).astype(F32), kind="stable")
    assert verdict("argsort(x * w)", order, x=x, w=w) == "rounding"
    assert verdict("argsort(x * w)", np.roll(order, 1, 1), x=x, w=w) == "wrong"


def test_a_sort_may_order_ties_either_way():
    x = np.round(4 * normal(30, 64))
    last_first = 63 - np.argsort(-x[:, ::-1], kind="stable")
    assert verdict("topk(x, 4)[1]", last_first[:, :4], x=x) == "rounding"
    assert verdict("topk(x, 4)[1]", last_first[:, 1:5], x=x) == "wrong"


def test_taking_one_side_of_every_kink_is_no_bias():
    x, dy = np.round(2 * normal(16, 64)).astype(BFLOAT16), normal(16, 64, dtype=BFLOAT16, seed=1)
    check = checker("clip(x, -1, 1) + x", "grad_x", x=x, dy=dy)
    for inside in (abs(x) < 1, abs(x) <= 1):
        assert check(np.where(inside, dy + dy, dy)).verdict == "rounding"
    assert check(np.where(abs(x) <= 2, dy + dy, dy)).verdict == "wrong"


def test_a_formula_that_cancels_is_wrong_only_where_the_typical_element_does():
    x = 6 * normal(500)
    assert verdict("-log_sigmoid(x)", np.logaddexp(0, -x), x=x) == "rounding"
    assert checker("-log_sigmoid(x)", "grad_x", x=x)(1 / (1 + np.exp(-x)) - 1).verdict == "rounding"
    half = (2 * x).astype(np.float16)
    assert verdict("x - log_sigmoid(x)", half + np.logaddexp(0, -half), x=half) == "rounding"
    assert [verdict("expm1(x)", np.exp(x / by) - 1, x=x / by) for by in (6, 6000)] == ["rounding", "wrong"]


def test_float32_steps_pass_under_a_float64_result_only_if_the_program_has_them():
    x, y = normal(2, 300)
    got = np.exp((x * y).astype(float))
    assert [verdict(program, got, x=x, y=y) for program in ("exp(f64(x * y))", "exp(x * y)")] == ["rounding", "wrong"]


def test_one_bad_element_among_many_is_found():
    x = normal(200, 300)
    got = np.tanh(x)
    got[7, 9] *= F32(1.00001)
    found = finding("tanh(x)", got, x=x)
    assert (found.verdict, found.comparison.worst_index, found.comparison.mismatches.total) == ("wrong", (7, 9), 1)


@pytest.mark.parametrize(
    "kind, spoil",
    [
        ("scaled", lambda y: y * F32(0.125)),
        ("offset", lambda y: y + 1),
        ("transposed", lambda y: y.T.copy()),
        ("shifted", lambda y: np.roll(y, -2, 0)),
        ("slice", lambda y: y * (np.arange(60) < 56)),
        ("unreduced", lambda y: np.stack([y / 2, y / 2])),
    ],
)
def test_a_wrong_verdict_has_the_hints_of_diff(kind, spoil):
    found = finding("a @ s", spoil(A @ SPD), a=A, s=SPD)
    assert found.verdict == "wrong"
    assert [hint.kind for hint in found.comparison.hints] == [kind]
