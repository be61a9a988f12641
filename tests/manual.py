"""Runs the commands and transcripts of a page, and compares them with what it says.

The blocks of a page run in order in one folder: `console` in a shell, `python` and `pycon` in Python, and `tcalc` in
a fresh REPL. A line of just `...` stands for any lines.
"""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

from tcalc.repl.loop import transcript

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_PYTORCH = [page for page in PAGES if re.search("^(>>> )?import torch", page.read_text("utf-8"), re.MULTILINE)]


def assert_shows(got, want):
    got, want = ("".join(f"{line.rstrip()}\n" for line in text.strip("\n").splitlines()) for text in (got, want))
    pattern = "".join("(?:.*\n)*?" if line == "...\n" else re.escape(line) for line in want.splitlines(keepends=True))
    assert re.fullmatch(pattern, got) or got == want


def run_console(block):
    env = {**os.environ, "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    for command, _, output in re.findall(r"^\$ ((?:.*\\\n)*.*\n(> .*\n)*)((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        words = ["bash", "-c", command.replace("\n> ", "\n")]
        done = subprocess.run(words, env=env, input="", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert_shows(done.stdout, output)


def run_page(page):
    names = {}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        if language == "console":
            run_console(block)
        elif language == "python":
            exec(block, names)
        elif language == "pycon":
            examples = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples, clear_globs=False).failed
            names = examples.globs
        elif language == "tcalc":
            assert_shows(transcript(re.findall(r"^(?:>>>|\.\.\.) (.*)", block, re.MULTILINE)), block)
        else:
            assert language in ("sh", "text"), language
