"""The command. test_rounding.py holds the model against honest and faulty kernels."""

import numpy as np
import pytest

from tests.diagnose.dumps import HOSTILE_NAMES, changed, normal, save
from tests.support import BFLOAT16, run

X, W, DY = normal(6, 20), normal(20, seed=1), normal(6, 20, seed=2)
RESULTS = {"y": X * W, "out": np.tanh(X * W)}
RESULTS |= {"grad_x": DY * W / np.cosh(X * W) ** 2, "grad_w": (DY * X / np.cosh(X * W) ** 2).sum(0)}
LAYER = ["y = x * w; tanh(y)", "x=x.npy", "w=w.npy"]


@pytest.fixture(autouse=True)
def dumps(scratch_folder):
    save(x=X, w=W, dy=DY, **RESULTS)


def check(*words):
    outcome = run("check", *words, "--format", "json", status=None)
    rows = {row["name"]: row for row in outcome.json["tensors"]}
    passes = all(row["verdict"] == "rounding" for row in rows.values())
    assert (outcome.status, outcome.json["equal"]) == (int(not passes), passes)
    return rows


def verdicts(*words):
    return {name: row["verdict"] for name, row in check(*words).items()}


def test_results_variables_and_gradients_of_an_honest_kernel():
    words = [word for name in RESULTS for word in ("--got", f"{name}={name}.npy")]
    assert verdicts(*LAYER, "--upstream", "dy.npy", *words) == dict.fromkeys(RESULTS, "rounding")


def test_a_gradient_needs_its_upstream():
    assert verdicts(*LAYER, "--got", "grad_x=grad_x.npy") == {"grad_x": "wrong"}


def test_a_second_result_after_one_got_is_checked():
    assert verdicts(*LAYER, "--got", "out=out.npy", "grad_w=w.npy") == {"out": "rounding", "grad_w": "wrong"}


def test_a_container_is_checked_by_name_but_for_its_inputs():
    np.savez("dump.npz", x=X, out=RESULTS["out"], grad_x=-RESULTS["grad_x"], extra=1)
    words = [*LAYER, "--upstream", "dy.npy", "--got", "dump.npz"]
    assert verdicts(*words) == {"out": "rounding", "grad_x": "wrong"}
    outcome = run("check", *words, status=1)
    assert "got matches -1 * ref" in outcome.stdout
    assert "not checked" in outcome.stderr and "extra" in outcome.stderr


def test_the_parts_of_a_tuple():
    words = ["(x * w, x)", *LAYER[1:], "--got", "out_0=y.npy", "--got", "out_1=y.npy"]
    assert verdicts(*words) == {"out_0": "rounding", "out_1": "wrong"}


def test_one_bad_element_is_placed_and_measured(tiling):
    got = changed(RESULTS["out"], (4, 19), RESULTS["out"][4, 19] + 1e-4)
    save(got=got)
    row = check(*LAYER, "--got", "got.npy")["out"]
    assert (row["verdict"], row["status"], row["mismatched"], row["worst_index"]) == ("wrong", "different", 1, [4, 19])
    assert row["max_abs"] == pytest.approx(np.abs(got - np.tanh(X.astype(float) * W)).max())


def test_a_gradient_that_was_not_summed():
    save(got=DY * X / np.cosh(X * W) ** 2)
    row = check(*LAYER, "--upstream", "dy.npy", "--got", "grad_w=got.npy")["grad_w"]
    assert (row["verdict"], row["status"]) == ("wrong", "shape")
    assert row["hints"] == [{"kind": "unreduced", "text": "sum(got, axis=0) matches ref"}]


def test_the_dtype_of_got_decides_and_a_widened_dump_is_noticed():
    save(half=RESULTS["out"].astype(BFLOAT16), widened=RESULTS["out"].astype(BFLOAT16).astype(np.float32))
    assert "float32 steps and a bfloat16 result explain" in run("check", *LAYER, "--got", "half.npy").stdout
    assert "save its output as bfloat16" in run("check", *LAYER, "--got", "widened.npy", status=1).stdout


def test_inconclusive_does_not_pass_and_says_why():
    save(big=np.float16([1, 12, 3]), got=np.float16([0, np.nan, 0]))
    words = ["exp(x) / sum(exp(x))", "x=big.npy", "--got", "got.npy"]
    assert verdicts(*words) == {"out": "inconclusive"}
    assert "exp(x) overflows float16" in run("check", *words, status=1).stdout


def test_a_result_that_zeros_would_match_does_not_pass():
    x = (100 + normal(6, 20)).astype(np.float16)
    save(near=x, got=(x * x).mean(-1) - x.mean(-1) ** 2)
    outcome = run("check", "mean(x^2, axis=-1) - mean(x, axis=-1)^2", "x=near.npy", "--got", "got.npy", status=1)
    assert outcome.stdout.startswith("out: inconclusive") and "zeros would pass too" in outcome.stdout


def test_compute_allows_only_its_own_steps():
    x, w = X.astype(BFLOAT16), (8 * W).astype(BFLOAT16)
    save(a=x, b=w, stepwise=(x + w) - w, fused=x)
    words = ["(x + w) - w", "x=a.npy", "w=b.npy", "--got"]
    assert [check(*words, got)["out"]["compute"] for got in ("fused.npy", "stepwise.npy")] == ["float32", "bfloat16"]
    told = check(*words, "stepwise.npy", "--compute", "float32")["out"]
    assert (told["verdict"], told["hints"][0]["kind"]) == ("wrong", "precision")


def test_an_untested_branch_is_named_with_its_place_in_python():
    save(size=abs(X))
    words = ["y = relu(x)  # layers.py:12\nabs(y - 1)", "x=size.npy", "--got", "y=size.npy"]
    assert check(*words)["y"]["untested"] == ["relu(x)"]
    assert "a branch of relu(x) at layers.py:12" in run("check", *words).stdout


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_an_eight_bit_result_is_judged_as_one(name):
    for path, program in (("good", "x * w"), ("bad", "x * w * 1.2")):
        run(program, *LAYER[1:], "--store", name, "-o", f"{path}.safetensors")
    assert f"float32 steps and a {name} result" in run("check", "x * w", *LAYER[1:], "--got", "good.safetensors").stdout
    assert verdicts("x * w", *LAYER[1:], "--got", "bad.safetensors") == {"out": "wrong"}


def test_large_integers_are_exact():
    save(n=np.array([2**60, 3]), good=np.array([2**60 + 1, 4]), bad=np.array([2**60, 4]))
    assert verdicts("n + 1", "n=n.npy", "--got", "good.npy") == {"out": "rounding"}
    assert verdicts("n + 1", "n=n.npy", "--got", "bad.npy") == {"out": "wrong"}


def test_a_pass_on_no_elements_says_so():
    save(none=np.zeros((0, 3)))
    assert "only shapes" in run("check", "2 * x", "x=none.npy", "--got", "none.npy").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "after --got"),
        ("--got out.npy --rtol 1", "works out the tolerance"),
        ("--got out.npy --upstream dy.npy", "without a gradient"),
        ("--got out.npy --grad x", "--got grad_x=FILE"),
        ("--got grad_z=out.npy", "did you mean"),
        ("--got inputs.npz", "none of its tensors is named like a result"),
        ("--got gone.npy", "gone.npy"),
    ],
)
def test_misuse(words, message):
    np.savez("inputs.npz", x=X, w=W)
    outcome = run("check", *LAYER, *words.split(), status=2)
    assert message in outcome.stderr and not outcome.stdout


@pytest.mark.parametrize("name", HOSTILE_NAMES[1:3])
@pytest.mark.parametrize("others", [{"x": X}, {"out": X}], ids=["error", "note"])
def test_hostile_names_stay_text(name, others):
    np.savez("dump.npz", **{name: X}, **others)
    text = run("check", "x", "x=x.npy", "--got", "dump.npz", status=None).stderr
    assert name not in text and name.encode("unicode_escape").decode() in text


def test_a_lone_tensor_is_checked_against_the_variable_of_its_name():
    np.savez("lone.npz", y=RESULTS["y"])
    assert verdicts(*LAYER, "--got", "lone.npz") == {"y": "rounding"}


def test_the_reference_of_a_long_descent_is_exact_from_its_start():
    save(got=(X.astype(float) * 0.98**60).astype("f"))
    row = check("for i in range(60): x = x - 0.01 * grad(sum(x^2), x)\nx", "x=x.npy", "--got", "got.npy")["out"]
    assert row["verdict"] == "rounding" and row["max_ulp"] == 0


def test_a_result_that_is_lost_whole_is_no_evidence():
    save(zeros=np.zeros(X.shape, np.float16), nan=X * np.nan)
    assert verdicts("x * 1e-9", "x=x.npy", "--got", "zeros.npy") == {"out": "inconclusive"}
    assert verdicts("relu(-abs(x))", "x=x.npy", "--got", "zeros.npy") == {"out": "rounding"}
    assert verdicts("log(-abs(x))", "x=x.npy", "--got", "nan.npy") == {"out": "inconclusive"}
