"""The display as users see it. After a deliberate change, run with UPDATE_TRANSCRIPTS=1 and read the difference."""

import os
from pathlib import Path

import pytest
from rich.cells import cell_len

from tcalc.repl.loop import transcript

FOLDER = Path(__file__).with_name("transcripts")
LINES = {
    "values": """
        0.1 + 0.2
        [1, 2.5, nan, -inf, 1e-9, -0.0, 0.99999999, 1234567]
        sqrt(arange(23))
        x = [[1.5, -20, 300], [4, 0.25, 16]]
        int8(arange(12).reshape(2, 2, 3))
        x * (1 - 2j) + 1j
        x > 2
        bf16(x / 7)
        zeros((2, 0, 5))
        sparse(eye(3) * [1.5, 0, -20])
        sparse(eye(50))
        cos(arange(16).reshape(2, 8))
        x.shape, x.dtype, sum(x)
        list(zip([1, 2], x))
        arange(1000)^2
        big = float32(arange(250000).reshape(500, 500) % 977 / 7);
        big * where(big == 100, nan, where(big == 50, inf, 1))
        big > 100
        big.reshape(5, 2, 100, 250)
        :precision 3
        x / 7
        :vars
    """,
    "gradients": """
        x = [[1, 2, 3], [4, 5, 6]]; b = [0.5, 1, 2]; s = 2;
        s * x^2 + b
        :grad
        :formula grad(s * x^2 + b, s)
        :help pow
        x + ones(2)
    """,
    "plots": """
        t = linspace(0, 10, 200);
        :plot exp(-t / 4) * cos(3 * t)
        :plot [1, 4, nan, 2, 3, 9]
        :plot where(arange(100000) == 77777, 5, 0)
        :plot [[1, 2, 3], [4, inf, 16]]
        :plot tril(ones((90, 300)) * arange(300), 100)
        :plot (t, sin(t), t / 5 - 1)
        :plot (cos(t), sin(2 * t))
        :hist sin(t)
        :hist int32([1, 1, 1, 2, 4, 4, 6])
        :plot 3
    """,
}


@pytest.mark.parametrize("width", [60, 100])
@pytest.mark.parametrize("name", LINES)
def test_transcript(name, width):
    shown = transcript([line.strip() for line in LINES[name].strip().splitlines()], width)
    path = FOLDER / f"{name}-{width}.txt"
    if os.environ.get("UPDATE_TRANSCRIPTS"):
        path.write_text(shown, encoding="utf-8")
    assert shown == path.read_text(encoding="utf-8")
    laid_out = [line for line in shown.splitlines() if not line.startswith((">>>", "error:", "hint:", "note:"))]
    assert max(map(cell_len, laid_out)) <= width


def test_colour_is_only_there_when_asked_for():
    lines = ["[1, nan]", ":plot eye(3)", "oops"]
    assert "\x1b[" in transcript(lines, color="always")
    assert "\x1b" not in transcript(lines, color="auto")
