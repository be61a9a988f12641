import re

import numpy as np
import pytest

from tcalc.repl.loop import transcript
from tests.diagnose.dumps import normal, save
from tests.support import run


def tree(*words):
    """Each row by column title, with its `remark`. The result that follows the tree is written away."""
    header, *lines = run(*words, "--explain", "-o", "result.npz").stdout.splitlines()
    starts = {title[0]: title.start() for title in re.finditer(r"\w+( \w+)?", header)}
    ends = [*list(starts.values())[1:], None]
    rows = []
    for line in lines:
        line, _, remark = line.partition("<- ")
        row = {title: line[start:end].strip() for (title, start), end in zip(starts.items(), ends, strict=True)}
        rows.append(row | {"expression": row["expression"].lstrip("|`- "), "remark": remark})
    return rows


def column(title, *words):
    return {row["expression"]: row[title] for row in tree(*words) if row[title]}


def test_options_that_are_literals_are_no_nodes():
    rows = tree("sum(var(x, 0, None, 1, True), axis=(-1,), keepdims=False)", "x=[[1, 2], [4, 8]]")
    assert [row["expression"][:3] for row in rows] == ["sum", "var", "x"]


def test_each_node_has_its_type_value_and_gradient():
    rows = tree("sum(x^2 * w)", "x=float32([1, 2])", "w=float32(3)")
    assert [[row[title] for title in ("expression", "dtype", "shape", "value", "gradient")] for row in rows] == [
        ["sum(x^2 * w)", "float32", "()", "15", ""],
        ["x^2 * w", "float32", "(2,)", "[3, 12]", "[1, 1]"],
        ["x^2", "float32", "(2,)", "[1, 4]", "[3, 3]"],
        ["x", "float32", "(2,)", "[1, 2]", "[6, 12]"],
        ["w", "float32", "()", "3", "5"],
    ]


def test_the_upstream_weights_the_gradients():
    assert column("gradient", "x^2", "x=[1, 2]", "--grad", "x", "--upstream", "[10, 0]") == {"x": "[20, 0]"}


def test_large_values_are_summed_up():
    values = column("value", "where(x > 0, log(x), 0)", "x=arange(5) - 2")
    assert (values["x > 0"], values["log(x)"]) == ("2 of 5 true", "0 to 0.6931, 2 NaN, 1 inf")


def test_a_name_unfolds_once():
    assert [row["expression"] for row in tree("y = exp(x); y * y", "x=1")] == ["y * y", "y = exp(x)", "x", "y"]


def test_a_one_pass_variance_loses_most_in_its_subtraction():
    save(x=(100 + normal(1000)).astype(np.float16))
    assert column("remark", "sqrt(abs(mean(x^2) - mean(x)^2))", "x=x.npy") == {"mean(x^2) - mean(x)^2": "loses most"}
    assert column("remark", "var(x)", "x=x.npy") == {}


def test_digits_lost_are_those_against_float64():
    x = np.float32(1e-5)
    error = abs(float((1 + x) - 1) - float(x)) / float(x)
    save(x=x)
    assert tree("(1 + x) - 1", "x=x.npy")[0]["digits lost"] == f"{np.log10(error * 2**24):.1f} of 7.2"


@pytest.mark.parametrize(
    ("program", "remarks"),
    [
        ("a * a + 1", {"a * a": "wraps around in 2 of 3"}),
        ("abs(a)", {"abs(a)": "wraps around in 1 of 3"}),
        ("uint8(a)", {"uint8(a)": "wraps around in 1 of 3"}),
        ("a @ a", {"a @ a": "wraps around"}),
        ("a // -1", {"a // -1": "wraps around in 1 of 3"}),
        ("int64(a) * 2^57", {"int64(a) * 2^57": "wraps around in 1 of 3"}),
        ("a << 4", {"a << 4": "wraps around in 2 of 3"}),
        ("a // 0 + a // 2", {}),
        ("sum(a) + 2^60", {}),
    ],
)
def test_integer_wrap_around(program, remarks):
    assert column("remark", program, "a=int8([3, 12, -128])") == remarks


def test_the_result_follows_the_tree_and_data_on_stdout_stays_clean():
    assert run("x + 1", "x=[1, 2]", "--explain").stdout.endswith("\n[2, 3]\n")
    for option in (["--format", "json"], ["--format", "csv"], ["-o", "-"]):
        outcome = run("x + 1", "x=[1, 2]", "--explain", *option)
        assert outcome.stdout == run("x + 1", "x=[1, 2]", *option).stdout and "`- x" in outcome.stderr


def test_an_input_is_explained_as_it_was_before_the_output_replaced_it():
    save(x=[1.0, 2])
    assert re.search(r"`- x .* \[1, 2\]", run("x * 5", "x=x.npy", "-o", "x.npy", "--explain").stdout)
    assert np.load("x.npy").tolist() == [5, 10]


def test_a_long_chain_keeps_its_top():
    lines = run(" + ".join(["x"] * 400), "x=1", "--explain").stdout.splitlines()
    assert len(lines) == 303 and "top 300 nodes" in lines[-2] and lines[-1] == "400"


def test_source_stays_text():
    np.savez("m.npz", **{"[red]\x1b[2J": 1.0, "b": 2.0})
    text = run('m["[red]\x1b[2J"] + 1', "m=m.npz", "--explain", "--format", "pretty").stdout
    assert r"[red]\x1b[2J" in text and "\x1b" not in text


@pytest.mark.parametrize("width", [60, 100])
def test_in_the_repl(width):
    screen = transcript(["x = float16(100 + sin(arange(50)));", ":explain mean(x^2) - mean(x)^2"], width)
    assert "└─ mean(x)^2" in screen and screen.count("<- loses most") == 1
    assert max(map(len, screen.splitlines())) <= width


def test_the_repl_keeps_nothing_from_an_explanation():
    screen = transcript(["y = 1;", ":explain y = 5 * y", "y + 41"])
    assert screen.split()[-1] == "42"
