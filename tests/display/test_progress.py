import sys
import time
from pathlib import Path

import pexpect
import pytest

from tcalc.display.progress import Bar

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "items, amount, pace", [(0, 8_000_000_000, "800 MB/s"), (2000, 500, "500/2,000  50.0 items/s")]
)
def test_the_line_has_the_share_the_rate_and_the_time_left(items, amount, pace):
    bar = Bar(items=items)
    later = time.monotonic() + 10
    assert bar.line(later) == "working  0:10"
    bar.update(0.25, amount)
    assert bar.line(later) == f"[{'#' * 6}{'-' * 18}] 25%  {pace}  0:30 left"


def test_there_is_no_bar_without_a_terminal():
    assert not Bar().is_live


def test_a_terminal_gets_a_bar_and_an_interrupt_erases_it():
    endless = "sum(sin(arange(1e6)[:, None] * arange(1e5)))"
    words = ["-m", "tcalc", endless, "--jit", "never", "--threads", "1"]
    child = pexpect.spawn(sys.executable, words, cwd=ROOT, env={"TERM": "xterm"}, timeout=60, echo=False)
    try:
        child.expect(r"\] +\d+%.* left")
        child.sendintr()
        child.expect(pexpect.EOF)
    finally:
        child.close(force=True)
    assert child.before.endswith(b"\r\x1b[K") and child.exitstatus == 130
