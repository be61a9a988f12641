"""The one-shot command: inputs, results, outputs and statuses."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from tests.support import assert_matches, run

A = np.array([[1.5, 2.0, -3.0], [4.0, 5.5, 6.0]])


@pytest.fixture(autouse=True)
def inputs(scratch_folder):
    np.save("a.npy", A)
    np.savez("m.npz", w=A, b=A[0])


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def test_several_results_are_named():
    assert run("x^2", "x=3", "--grad", "x").stdout == "out = 9\ngrad_x = 6\n"
    assert run("(1, [2, 3])").stdout == "out_0 = 1\nout_1 = [2, 3]\n"
    assert run("x^2", "x=3", "--grad", "x", "-o", "o.npy").stdout == "grad_x = 6\n"


def test_a_gradient_is_for_the_binding_on_the_command_line():
    assert run("x = 2*x; x^2", "x=3", "--grad", "x", "--upstream", "0.5").stdout == "out = 36\ngrad_x = 12\n"


def test_results_and_variables_go_to_their_files():
    done = run("h = 2*x; sum(h)", "x=a.npy", "--grad", "x", "-o", "new/all.npz", "-o", "h=h.npy", "-o", "./h=1.npy")
    assert done.stdout == ""
    assert sorted(np.load("new/all.npz")) == ["grad_x", "out"]
    assert_matches(np.load("h.npy"), 2 * A)
    assert_matches(np.load("h=1.npy"), 2 * A.sum())


def test_json_is_an_object_even_when_all_is_written():
    assert run("1", "-o", "o.npy", "--format", "json").json == {}


def test_a_dtype_or_a_string_is_printed():
    assert run("x.dtype", "x=a.npy").stdout == "float64\n"
    assert run("(x.shape, bf16, 'a b')", "x=a.npy").stdout == "out_0 = [2, 3]\nout_1 = bfloat16\nout_2 = a b\n"
    assert run("x.dtype", "x=a.npy", "--format", "json").json == {"out": "float64"}
    assert run("'=1'", "--format", "csv").stdout == "'=1\n"


def test_csv_puts_several_results_side_by_side():
    assert run("[1, 2]", "--format", "csv").stdout == "1\n2\n"
    assert run("sum(x^2)", "x=[[1, 2], [3, 4]]", "--grad", "x", "--format", "csv").stdout.splitlines() == [
        "out,grad_x[0],grad_x[1]",
        "30,2,4",
        ",6,8",
    ]


def test_pretty_shows_the_type_and_colour_is_a_choice():
    shown = run("x", "x=a.npy", "--format", "pretty").stdout
    assert "float64 (2, 3)" in shown and "5.5" in shown and "\x1b" not in shown
    assert "\x1b[" in run("x", "x=a.npy", "--format", "pretty", "--color", "always").stdout
    assert "\x1b" not in run("x", "x=a.npy", "--color", "always").stdout


def test_explanations_stay_out_of_the_data():
    done = run("sqrt(x)", "x=a.npy", "--explain", "--format", "json")
    assert done.json["out"]["data"][0][2] == "nan"
    assert "sqrt(x)" in done.stderr and "[0, 2]" in done.stderr


def test_quiet_drops_notes():
    assert run("ones((2, 1)) + ones(2)").stderr.startswith("note: ")
    assert run("ones((2, 1)) + ones(2)", "--quiet").stderr == ""


@pytest.mark.parametrize(
    "program, complaint",
    [
        ("x > -4", ""),
        ("zeros(0)", ""),
        ("x > 1.5", "out is false at 2 of its 6 elements"),
        ("(True, sum(x) < 0)", "out_1 is false"),
        ("bfloat16([1, 0])", "out is false at 1 of its 2 elements"),
    ],
)
def test_assert(program, complaint):
    done = run(program, "x=a.npy", "--assert", status=int(bool(complaint)))
    assert done.stderr == (complaint and f"assertion failed: {complaint}\n")


def test_assert_looks_at_a_result_that_is_written_and_not_at_gradients():
    run("x > 0", "x=a.npy", "--assert", "-o", "o.npy", status=1)
    assert_matches(np.load("o.npy"), A > 0)
    run("0*x + 1", "x=a.npy", "--assert", "--grad", "x")


def test_assert_counts_the_zeros_that_a_sparse_tensor_leaves_out():
    scipy.sparse.save_npz("s.npz", scipy.sparse.coo_array(np.eye(2)))
    assert "2 of its 4" in run("s", "s=s.npz", "--assert", status=1).stderr


def test_shapes_read_no_data_and_write_no_files():
    done = run("--shapes", 'x @ m["w"].T', "x=f32[1000000000,3]", "m=m.npz", "--grad", "x", "-o", "o.npz")
    assert done.stdout == "out: float64 (1000000000, 2)\ngrad_x: float32 (1000000000, 3)\n"
    assert "writes no files" in done.stderr and not os.path.exists("o.npz")
    assert run("--shapes", "x", "x=a.npy", "--format", "csv").stdout == 'name,dtype,shape\nout,float64,"(2, 3)"\n'
    assert run("--shapes", "x", "x=int8[]", "--format", "json").json == {"out": {"dtype": "int8", "shape": []}}


@pytest.mark.parametrize("program", ["zeros(x[0, 1])", 'zeros(m["b"][1])', 'zeros(load("a.npy")[0, 1])'])
def test_a_shape_that_depends_on_data_is_an_error_with_shapes(program):
    assert run(program, "x=a.npy", "m=m.npz").stdout == "[0, 0]\n"
    assert "values" in run(program, "x=a.npy", "m=m.npz", "--shapes", status=2).stderr


def test_pipes():
    assert run("sum(x) + y", "x=-", "y=x.size", stdin=npy(A)).stdout == "22\n"
    assert run("mean(x)", "x=-", stdin="1\n2\n").stdout == "1.5\n"
    written = run("x.T", "x=a.npy", "-o", "-", "--format", "json").stdout.encode(errors="surrogateescape")
    assert written == npy(np.ascontiguousarray(A.T))


def test_scripts_from_a_file_and_from_stdin():
    Path("p.tc").write_text("# twice\r\ny = 2*x\r\ny + 1\r\n", encoding="utf-16")
    assert run("-f", "p.tc", "x=3").stdout == "7\n"
    assert run("-f", "-", "x=3", stdin="x + 1").stdout == "4\n"
    assert "float64" in run(stdin="x = 3\n:vars\n").stdout


@pytest.mark.parametrize(
    "words, cause",
    [
        (["x + y", "x=-", "y=-"], "stdin can be read only once"),
        (["x", "x=-", "--grad", "x", "--upstream", "-"], "stdin can be read only once"),
        (["-f", "-", "x=-"], "stdin can be read only once"),
        (["f(x) = x"], "end with a call: f(...)"),
        (["# nothing"], "the program is empty"),
        (["-f", "none.tc"], "none.tc"),
        (["m + 1", "m=m.npz"], 'x["w"]'),
        (["x", "x=float32[3]"], "--shapes"),
        (["x", "x=1", "--grad", "x", "-o", "-"], "grad_x has nowhere to go"),
        (["(1, 2)", "-o", "o.npy"], "tuple"),
        (["1", "-o", "y=o.npy"], "no result or variable y"),
        (["x", "x=1", "-o", "grad_x=o.npy"], "add --grad x"),
        (["f32", "-o", "o.npy"], "not written"),
        (["f32", "--assert"], "--assert needs"),
        (["ones((2, 2, 2))", "--format", "csv", "-o", "x=o.npy", "x=1"], "two axes"),
        (["1", "--upstream", "2"], "--upstream has no meaning"),
        (["1", "--rtol", "2"], "--rtol has no meaning"),
        (["1", "--shapes", "--assert"], "--assert has no meaning"),
        (["1", "--stack"], "--stack has no meaning"),
        (["1", "--dry-run", "-o", "o.npy"], "--dry-run has no meaning"),
        (["1", "--skip-existing", "-o", "o.npy"], "--skip-existing has no meaning"),
    ],
)
def test_refusals(words, cause):
    done = run(*words, status=2, stdin="1")
    assert cause in done.stderr and done.stdout == ""
    assert sorted(os.listdir()) == ["a.npy", "m.npz"]


def test_a_tilde_is_the_home_folder_and_never_a_new_one(monkeypatch):
    monkeypatch.setenv("HOME", os.path.abspath("home"))
    run("x", "x=m.npz:{key}", "-o", "~/out/{key}.npy")
    assert not os.path.exists("~")
    run("x == load('~/out/b.npy')", "x=~/out/b.npy", "--assert")


def test_a_glob_and_an_empty_name_are_explained():
    assert "x='raw/*.npy'" in run("load('raw/*.npy')", status=2).stderr
    assert "names with commas" in run("x", "x=1", "--grad", "x,", status=2).stderr


def test_a_name_too_long_for_a_new_folder_harms_no_other_output():
    np.save("old.npy", 1)
    assert "too long" in run("a = 5; 7", "-o", "a=old.npy", "-o", f"new/{'n' * 300}.npy", status=2).stderr
    assert np.load("old.npy") == 1 and not os.path.exists("new")


def test_a_descriptor_is_appended_to():
    with open("log", "ab") as log:
        log.write(b"keep")
        log.flush()
        run("1", "-o", f"/dev/fd/{log.fileno()}")
    assert Path("log").read_bytes().startswith(b"keep\x93NUMPY")
    assert "nowhere to go" in run("x", "x=1", "--grad", "x", "-o", "/dev/fd/1", status=2).stderr


def test_home_in_show_and_upstream(monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    np.save("x.npy", [3.0])
    assert "float64" in run("show", "~/x.npy").stdout
    assert "grad_x = [3]" in run("x", "x=[1]", "--grad", "x", "--upstream", "~/x.npy").stdout


def test_a_file_with_too_many_axes():
    np.save("x.npy", np.ones((1,) * 33))
    assert "33 axes" in run("diff", "x.npy", "x.npy", status=2).stderr


def test_a_fault_of_ours_is_an_error_and_no_difference(monkeypatch):
    monkeypatch.setattr("tcalc.cli.oneshot.run", lambda arguments: 1 / 0)
    assert "a fault in tcalc" in run("1", status=2, may_fault=True).stderr


@pytest.mark.parametrize("word", ["model.norm.weight=x.safetensors", "0.bias=x.npz", "a.b=out/x.npy"])
def test_a_dotted_name_before_an_output_is_no_file_name(tmp_path, word):
    before = set(tmp_path.iterdir())
    assert "not the name of a result" in run("[1, 2]", "-o", word, status=2).stderr
    assert set(tmp_path.iterdir()) == before
    run("[1, 2]", "-o", f"./{word}", "-o", "lr.max=0.1.npy")
    assert (tmp_path / word).exists() and (tmp_path / "lr.max=0.1.npy").exists()


def test_scripts_run_in_order_and_errors_name_their_own(tmp_path):
    for name, text in {"a": "double(x) = 2*x", "b": "double(21)", "c": "1\ndouble(y)", "d": ":vars\n1"}.items():
        (tmp_path / name).write_text(text)
    assert run("-f", "a", "-f", "b").stdout == "42\n"
    assert run("-f", "a", "-f", "d", "-f", "b").stdout.endswith("1\n42\n")
    assert run("-i", "-f", "a", "-f", "b", stdin="double(2)").stdout.endswith("42\n4\n")
    assert "c:2" in run("-f", "a", "-f", "c", status=2).stderr


@pytest.mark.parametrize(
    "script, words",
    [("1 + 1", ["-o", "./p.txt"]), ("x", ["x={k}.npy", "-o", "{k}.txt"]), ("1\n:save p.txt", [])],
)
def test_no_result_replaces_the_script(tmp_path, script, words):
    (tmp_path / "p.txt").write_text(script)
    np.save("p.npy", [1])
    assert "this is the script" in run("-f", "p.txt", *words, status=2).stderr
    assert (tmp_path / "p.txt").read_text() == script


@pytest.mark.parametrize("words", [["x", "x=a.wav"], ["x", "x=data/take-1.flac"], ["a.wav"], ["x", "x=my notes"]])
def test_a_file_of_an_unknown_format_is_called_that(tmp_path, words):
    (tmp_path / "my notes").touch()
    assert "its suffix names no format" in run(*words, status=2).stderr
    assert "no format" not in run("x", "x=a.shape", status=2).stderr


@pytest.mark.parametrize(
    "words",
    [
        "--precision 3 -o z.npy",
        "--precision 3 --format json",
        "--format csv -o z.npy",
        "--seed 1",
        "--jit never --shapes",
    ],
)
def test_an_option_without_effect_gets_a_note(words):
    assert run("1/3", *words.split()).stderr.count(f"{words.split()[0]} has no effect") == 1
    assert not run("rand(2)", "--precision", "3", "--seed", "1", "--format", "csv").stderr


@pytest.mark.parametrize("format", ["plain", "json", "csv", "pretty"])
@pytest.mark.parametrize("source", ["123456789 * 987654321 * 7", "[1, 3^2 * 7 * 13717421 * 987654321]"])
def test_whole_numbers_print_all_their_digits(source, format):
    assert str(123456789 * 987654321 * 7) in run(source, "--format", format).stdout
    np.save("x1.npy", 1)
    assert str(123456789 * 987654321 * 7) in run(source, "x=x{n}.npy", "--format", format).stdout


@pytest.mark.parametrize(
    "words, status",
    [
        (["assert all(x == x)"], 0),
        (["np.testing.assert_allclose(x, x)"], 0),
        (["torch.testing.assert_close(x, x)\npass"], 0),
        (["for v in x: assert v > 0"], 0),
        (["assert all(x > 1), 'too small'"], 1),
        (["np.testing.assert_array_equal(x, 2 * x)"], 1),
        (["np.testing.assert_allclose(x, ones(3))"], 1),
        (["assert x[0] * nan"], 1),
        (["x * nan", "--assert"], 1),
        (["assert x > 0"], 2),
        (["assert all(x > 0)", "-o", "out.npz"], 2),
    ],
)
@pytest.mark.parametrize("path", ["x1.npy", "x{n}.npy"])
def test_the_status_of_an_assertion(words, status, path):
    np.save("x1.npy", [1.0, 2.0])
    run(*words, f"x={path}", status=status)
