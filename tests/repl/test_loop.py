import gc
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import tcalc
from tcalc.graph.node import Node
from tcalc.ops.registry import FUNCTIONS
from tcalc.repl.commands.registry import COMMANDS
from tcalc.repl.interrupts import run_interruptibly
from tests.support import run


def test_ans_is_the_last_result_unless_the_name_is_taken(repl):
    assert "there is none yet" in repl("ans")
    assert repl("6 * 7;  # hidden") == ""
    assert repl.number("f(a) = a; ans + _") == 84
    assert repl.number("grad(ans^2, ans)") == 168
    assert repl.number("ans = 1; 5; ans + _") == 6


@pytest.mark.parametrize(
    "line",
    ["w = 5; r = rand(); ones(2) + ones(3)", "w = int8(2)^int8(-w);", ":del w nothing", ":load missing.npz", "w = (1"],
)
def test_a_failed_line_changes_nothing(repl, line):
    repl("w = 111; 7")
    assert repl(line).startswith("error: ")
    assert repl.number("w + ans") == 118
    assert (repl.work.session.draws, list(repl.work.names), len(repl.work.script)) == (0, ["w"], 2)


def test_pasted_lines_stop_at_an_error(repl):
    shown = repl("a = [1,\n\n  2];\nb = oops\nc = 3\n:vars")
    assert "line 4" in shown and "the 2 lines after this one did not run" in shown
    assert list(repl.work.names) == ["a"]


def test_an_interrupt_does_not_wait_for_a_library_call():
    inside, release, went_on = threading.Event(), threading.Event(), []

    def work():
        inside.set()
        release.wait()  # deaf, like a factorisation
        went_on.append(True)

    interrupter = threading.Thread(target=lambda: inside.wait() and os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        interrupter.start()
        run_interruptibly(work)
    release.set()
    while any(thread.name == "tcalc line" for thread in threading.enumerate()):
        time.sleep(0.01)
    assert not went_on


def test_a_small_variable_keeps_its_value_and_its_gradients_when_its_file_changes(repl):
    np.save("x.npy", [1.0, 2.0])
    repl('x = load("x.npy"); s = 2; y = sum(s * load("x.npy"));')
    np.save("x.npy", [5.0, 5.0, 5.0])
    assert repl.number("sum(x) + grad(y, s)") == 6


def test_a_large_variable_whose_file_changed_is_an_error(cramped):
    np.save("x.npy", np.ones(200_000))
    cramped('x = load("x.npy"); total = sum(x);')
    assert "on disk" in cramped(":vars")
    np.save("x.npy", np.zeros(200_001))
    assert "the file changed" in cramped("sum(x)")
    assert "its file has changed" in cramped(":vars")
    assert cramped.number("total") == 200_000


@pytest.mark.parametrize("source", ["x - mean(x)", "cumsum(x, axis=1)"])
def test_a_result_larger_than_memory_is_shown(cramped, source):
    shown = cramped(f"x = arange(1000)[:, None] * ones(1000); {source}")
    x = np.arange(1000.0)[:, None] * np.ones(1000)
    want = x - x.mean() if "mean" in source else x.cumsum(1)
    assert f"{want[-1, -1]:g} ⎦" in shown and f"max {want.max():g}" in shown


def test_steps_with_momentum_match_numpy_and_leave_no_history(repl):
    def nodes():
        gc.collect()
        return sum(type(each) is Node for each in gc.get_objects())

    repl("x = linspace(0, 1, 5); w = [0.5, 0]; v = 0; t = 0; loss(w) = mean((w[0]*x + w[1] - 3*x - 1)^2);")
    design, w, v, counts = np.stack([np.linspace(0, 1, 5), np.ones(5)], 1), np.array([0.5, 0]), 0, []
    for _ in range(2):
        for _ in range(80):
            repl("t = t + 1; g = grad(loss(w), w);\nv = 0.9*v + g;\nw = w - 0.01*v;")
            v = 0.9 * v + 2 * design.T @ (design @ (w - [3, 1])) / 5
            w = w - 0.01 * v
        counts.append(nodes())
    assert counts[1] <= counts[0] + 20
    assert repl.number("w[0] + t") == pytest.approx(w[0] + 160, rel=1e-13)
    assert "earlier steps" in repl("grad(v, x)")


def test_lost_history_hides_neither_a_step_nor_an_earlier_binding(repl):
    repl("rate = 0.1; w = 1; c = 2; v = c; c = 3;")
    for _ in range(12):
        repl("v = 0.9*v + grad(w^2, w);\nv = v/2;\nv = v/2;\nw = w - rate*v;")
        assert "rate is a coefficient" in repl("grad(w, rate)")
    assert "an earlier c" in repl("grad(v, c)")


def test_history_that_is_no_step_is_kept(repl):
    repl("a = 2; total = 0;")
    for _ in range(60):
        repl("total = total + a^2;")
    assert repl.number("grad(total, a)") == 240
    assert "earlier a" in repl("a = 3; grad(total, a)")


def test_a_new_nan_is_traced_unasked_and_one_from_a_file_only_when_asked(repl):
    np.save("n.npy", [1.0, np.nan])
    assert "note: sqrt made a NaN at [1]" in repl("x = [4, -1]; y = sqrt(x);\ny + 1")
    assert "note" not in repl(":load n.npy\nn * 2")
    assert "the input n held a NaN" in repl(":why")
    assert "loses most" in repl(":explain float32(x + 1e8) - 1e8")


def test_grad_covers_sparse_variables_and_says_what_it_leaves_out(repl):
    repl("s = sparse([[0, 2.5]]); v = [3, 7]; k = int8(2); old = 1; y = s @ v * k * old; old = 2;")
    shown = repl(":grad y")
    assert "[0, 1]  14" in shown and "[ 0  5 ]" in shown
    assert "k is int8" in shown and "earlier old" in shown


def test_a_formula_that_fails_for_the_present_values_says_so(repl):
    assert "note" not in repl("a = [[1, 2], [3, 4]]; x = [2, 0, 3];\n:formula grad(det(a), a)")
    assert "singular" in repl(":formula b = ones((2, 2)); grad(det(b), b)")
    assert "differs" in repl(":formula grad(cumprod(x), x)")


def test_looking_changes_nothing(repl):
    repl("x = [1.5, 2]; 7")
    for line in (
        ":grad y = x * rand()",
        ":formula y = x",
        ":plot randn(9)",
        ":help sin",
        ":vars",
        ":why y = x",
        ":explain y = x",
    ):
        assert "error" not in repl(line)
    assert (repl.number("ans"), list(repl.work.names), repl.work.session.draws) == (7, ["x"], 0)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_variables_come_back_from_a_container(repl, suffix):
    repl("a = bf16([1, 2.5]); b = int8([[3]]); f(x) = x")
    assert "left out f" in repl(f":save my work{suffix}")
    repl(f":reset\n:load my work{suffix}")
    assert repl("a, b") == "a  bfloat16 (2,)\n  [ 1  2.5 ]\nb  int8 (1, 1)\n  [ 3 ]\n"
    assert "would drop" in repl(f":save my work{suffix} a")


def test_keys_become_distinct_names(repl):
    np.savez("m.npz", **{"a.b": 1.0, "a_b": 2.0, "0": 3.0, "nan": 4.0, "\x1b[2J": 5.0})
    assert "\x1b" not in repl(":load m.npz")
    assert repl.number("a_b_ + 10*a_b + 100*_0 + 1000*nan_") == 4321


def test_one_tensor_goes_to_a_plain_file(repl):
    repl("x = [1, 2]; x * 3\n:save out.npy\n:save sparse.npz x\ns = sparse(x)\n:save sparse.npz s")
    assert np.load("out.npy").tolist() == [3, 6]
    assert "sparse float64" in repl(":load sparse.npz")


def test_a_saved_script_gives_the_same_result(repl):
    np.savez("data.npz", **{"layer.w": [1.0, 2.0], "b": 3.0})
    repl("gone = 1\n:reset\n:load data.npz\nr = randn(2)\n:grad\n:plot randn(5)\nsum(layer_w * (r +\n rand()));")
    repl("broken(")
    repl("1)")
    expected = repl.number("ans + b")
    repl("f(a) = a\n:save work.tc")
    assert run("-f", "work.tc", "--seed", 0, "--format", "json").json["out"]["data"] == expected
    repl(":reset")
    repl.work.session.reseed(0)
    repl(":load work.tc")
    assert repl.number("ans") == expected


def test_reset_does_not_repeat_the_random_numbers(repl):
    first = repl.number("rand()")
    repl(":reset")
    second = repl.number("rand()")
    repl(":save work.tc")
    seed = Path("work.tc").read_text().split()[2]
    assert first != second == run("-f", "work.tc", "--seed", seed, "--format", "json").json["out"]["data"]


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".h5"])
def test_saving_to_a_key_keeps_the_others(repl, suffix):
    repl(
        f"a = [1, 2]; b = [3]\n:save m{suffix}\n:load m{suffix}\nc = a * 5\n:save m{suffix}:a c\n7\n:save m{suffix}:new"
    )
    assert {key: x.tolist() for key, x in tcalc.load(f"m{suffix}").items()} == {"a": [5, 10], "b": [3], "new": 7}
    assert "two results" in repl(f":save m{suffix}:a a b")


def test_whole_numbers_show_all_their_digits(repl):
    assert (
        str(3**70) in repl("3^70") and f"{3**70}  -1" in repl("[3^70, -1]") and str(2**64 + 1) in repl("[[2^64 + 1]]")
    )


def test_integers_of_a_loaded_file_do_not_wrap(repl):
    np.savez("m.npz", h=np.int16([600]))
    repl(":load m.npz\ng = h + 1")
    assert "overflow" in repl("g * g") and repl.number("sum(int64(g) * g)") == 601**2


def test_a_script_is_loaded_whole_or_not_at_all(repl, tmp_path):
    (tmp_path / "bad.tc").write_text("a = 1\nb = oops\n")
    (tmp_path / "loop.tc").write_text("a = 1\n:load loop.tc\n")
    assert "bad.tc:2" in repl(":load bad.tc")
    assert "loads itself" in repl(":load loop.tc")
    assert not repl.work.names


def test_a_piped_script_with_commands_prints_plainly():
    script = "x = [1, 2];\nx[\n:]\n:precision 3\n:grad sum(x^2) / 3\n:formula grad(x^2, x)\n:quit\noops"
    assert run(stdin=script).stdout == "[1, 2]\nout = 1.67\ngrad_x = [0.667, 1.33]\n2 * x\n"
    failed = run(stdin="1\n:vars\n2 +\n3", status=2)
    assert "line 3" in failed.stderr and "3" not in failed.stdout
    assert "no meaning" in run("-o", "y.npy", stdin=":vars", status=2).stderr
    assert run(stdin="3\nans + 1").stdout == "4\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_survives_odd_arguments(repl, command):
    repl('x = [1.5, nan]; f(a) = a; word = "w"; t = (1, x); s = sparse(x); e0 = zeros((0, 2));')
    for argument in (
        "",
        "x",
        "f",
        "word",
        "t",
        "s",
        "e0",
        "sin",
        "float32",
        ";",
        "1 +",
        '""',
        "[1, [2]]",
        "\x1b[2J",
        "1j*x",
    ):
        shown = repl(f"{command} {argument}")
        assert "\x1b" not in shown
        repl.repl.has_quit = False
    assert command in repl(":help")


def test_help_runs_for_every_function(repl):
    for function in set(FUNCTIONS.values()):
        shown = repl(f":help {function.name}")
        assert function.usage in shown and "error:" not in shown


@pytest.mark.parametrize(
    ("word", "words"),
    [
        ("+=", "[ 0  3  3 ]"),
        ("def", "[ 2  4 ]"),
        ("while", "()  3"),
        ("else", "[ 1  2 ]"),
        ("import", "float32 ()  1"),
        ("assert", "[ 0  1 ]"),
        ("with", "()  9"),
        ("len", "len(x)"),
        ("np.linalg.inv", "inv(a)"),
        ("F.nll_loss", "F.nll_loss(input, target"),
        ("np.add.reduce", "np.add.reduce(array"),
    ],
)
def test_help_for_statements_and_other_spellings(repl, word, words):
    assert words in repl(f":help {word}")


def test_a_container_takes_one_row_of_the_variables(repl):
    np.savez("m.npz", **{f"layer.{at}.weight": np.ones(2) for at in range(40)})
    repl('m = load("m.npz");')
    assert repl(":vars").splitlines()[-1].split(None, 1) == ["m", "m.npz, with 40 tensors"]


def test_a_timeout_that_lands_in_a_finaliser_prints_no_traceback():
    program = (
        "import contextlib\n"
        "from tcalc.repl.interrupts import run_interruptibly\n"
        "class Slow:\n"
        "    def __del__(self):\n"
        "        while True: pass\n"
        "with contextlib.suppress(TimeoutError):\n"
        "    run_interruptibly(lambda: bool(Slow()), 0.01)\n"
        "print('went on')"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("went on\n", "")


def test_explain_unfolds_the_names_that_still_hold_their_value(repl):
    repl("x = [1., 2];\nr = x - 3;\nloss = sum(r^2);")
    assert "loss = sum(r^2)" in (tree := repl(":explain loss")) and "r = x - 3" in tree
    repl("r += 1;")
    assert "r = x - 3" not in repl(":explain r * 2")


def test_a_question_mark_asks_for_help(repl):
    assert repl("softmax?") == repl("?softmax") == repl(":help softmax")


def test_a_reduction_that_does_not_broadcast_is_told_to_keep_its_axis(repl):
    repl("A = ones((2, 3, 4));")
    assert "keepdims=True" in repl("A - mean(A, axis=2)") and "keepdims=True" in repl("A / A.max(1)")
    assert "write A[..., 0][:, :, None]" in repl("A - A[..., 0]")
