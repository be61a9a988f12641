import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tcalc.errors import Script
from tcalc.job.free_names import free_names
from tests.support import COMMAND, run


@pytest.mark.parametrize(
    "source, names",
    [
        ("x = x / max(x); y = x; y + z", "x z"),
        ("def f(a, b=k): return a * later * x\nlater = 2; f(1)", "k x"),
        ("[i * j for i in v for j in range(i) if j > t]; i", "v t i"),
        ("for a, (b, *c) in v:\n    w[a] += b + c\nans", "v w"),
        ("def g(u):\n    s = u\n    return s\ns + x.T", "s x"),
        ('import numpy as xp\nxp.sum(x, axis=n) + len(f"{p}") + (lambda q: q)(1)', "x n p"),
    ],
)
def test_free_names(source, names):
    assert free_names([Script(source)]) == names.split()


def test_a_pipe_binds_the_one_free_name():
    assert run("x = x * pi / pi; mean(x) * k", "k=2", stdin="1\n2\n6\n").stdout == "6\n"
    assert "the free names x and y" in run("x + y", stdin="1\n", status=2).stderr
    assert "unknown name x" in run("mean(x)", status=2).stderr


@pytest.mark.parametrize("program, status", [("1 + 1", 0), ("mean(y)", 2)])
def test_a_pipe_that_may_be_meant_for_another_is_left_alone(program, status):
    script = f'"$@" "{program}" x=1 2> /dev/null >&2; echo $?; cat'
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(["sh", "-c", script, "sh", *COMMAND], input="5\n", capture_output=True, text=True, env=env)
    assert done.stdout == f"{status}\n5\n"


def test_prompts_in_a_pasted_program_are_dropped():
    pasted = "In [1]: x = 3\nOut[1]: 3\n\nIn [2]: for i in range(2):\n   ...:     x += 1\n   ...: \n\nIn [3]: x\n"
    assert run(pasted).stdout == run(stdin=pasted).stdout == "5\n"
    assert run(stdin="In [1]:\nx = 2\nx *= 3\nOut[1]:\n6\nIn [2]:\nx + 1").stdout == "7\n"


def test_help_on_a_function_a_command_and_an_option():
    assert run("help", "softmax").stdout.startswith("softmax(x, axis=-1)\n")
    assert "logsumexp" in run("help").stdout
    assert "did you mean softmax" in run("help", "sofmax", status=2).stderr
    assert run("help", "--log").stdout.split()[:2] == ["--log", "AXES"]
    assert run("help", "diff").stdout.startswith(run("diff", "-h").stdout + "\ndiff is also a function:\ndiff(x, n=1")


@pytest.mark.parametrize("command, own", [("show", "--format"), ("diff", "--rtol"), ("check", "--got")])
def test_each_command_lists_the_options_that_it_takes(command, own):
    lines = run(command, "--help").stdout.splitlines()
    flags = {line.split()[0] for line in lines if line.startswith("  -")}
    assert flags & {"--format", "--rtol", "--got", "--stack"} == {"--format", own} and max(map(len, lines)) <= 80


@pytest.mark.parametrize(
    "typed, offered",
    [
        ("--up", "--upstream --update"),
        ("x --format j", "json"),
        ("help softm", "softmax"),
        ("ch", "check"),
        ("x a", ""),
    ],
)
def test_bash_completes_our_words_and_leaves_files_to_itself(typed, offered):
    *_, previous, word = words = ["tcalc", *typed.split()]
    press = f'COMP_WORDS=("$@") COMP_CWORD={len(words) - 1}; _tcalc tcalc {word} {previous}; echo "${{COMPREPLY[@]}}"'
    Path("a $(touch b).npy").touch()
    script = run("--completion", "bash").stdout + press
    assert subprocess.check_output(["bash", "-c", script, "-", *words], text=True).strip() == offered
    assert "-o default" in script and not Path("b").exists()


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_other_shells_get_every_option(shell):
    script = run("--completion", shell).stdout
    assert "skip-existing" in script and "pretty plain json csv" in script
    if shutil.which(shell):
        subprocess.run([shell, "-n"], input=script, text=True, check=True)
