"""What only a real process shows: signals, limits, closed pipes and imports."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from tests.support import COMMAND


def limited(kind, most):
    return lambda: resource.setrlimit(kind, (most, most))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_the_old_output_and_leaves_nothing(stop):
    np.save("o.npy", [7.0])
    endless = [*COMMAND, "sum(sin(arange(1e6)[:, None] * arange(2e6)), axis=1)", "-o", "o.npy"]
    with subprocess.Popen(
        endless, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL)
    ) as child:
        while len(os.listdir()) < 2 and child.poll() is None:
            time.sleep(0.01)
        time.sleep(0.2)
        child.send_signal(stop)
        assert (child.communicate(timeout=60)[1], child.returncode) == (b"", 128 + stop)
    assert os.listdir() == ["o.npy"] and np.load("o.npy").tolist() == [7]


def test_a_write_that_fails_names_the_file_and_keeps_the_old_one():
    np.save("o.npy", [7.0])
    words = [*COMMAND, "arange(1e6)", "-o", "o.npy"]
    done = subprocess.run(words, capture_output=True, text=True, preexec_fn=limited(resource.RLIMIT_FSIZE, 1 << 20))
    assert done.returncode == 2 and "o.npy: cannot write: file too large" in done.stderr
    assert os.listdir() == ["o.npy"] and np.load("o.npy").tolist() == [7]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_behind_stdout_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "1"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: stdout: cannot write: no space left on device\n")


@pytest.mark.parametrize("program", ["sort(rand(3e8))", "x = ones(1e6); jacobian(x, x)", "ones(1e9) + 1"])
def test_work_beyond_the_process_s_memory_limit_is_refused(program):
    done = subprocess.run(
        [*COMMAND, program], capture_output=True, text=True, preexec_fn=limited(resource.RLIMIT_AS, 4 << 30)
    )
    assert done.returncode == 2 and done.stderr.startswith("error: ") and "Traceback" not in done.stderr


def test_a_piped_run_imports_nothing_heavy():
    np.save("x.npy", np.ones(3))
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    log = subprocess.run(
        [*COMMAND, "grad(x^2.1, x)", "x=x.npy"], env=env, capture_output=True, text=True, check=True
    ).stderr
    imported = {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}
    assert "lark" in imported and "tcalc.ops.signal" not in log
    assert not imported & {
        "scipy",
        "ml_dtypes",
        "rich",
        "prompt_toolkit",
        "cupy",
        "distributed",
        "psutil",
        "subprocess",
    }


@pytest.mark.parametrize("closed", [0, 1, 2])
def test_a_closed_standard_stream_is_no_crash(closed):
    subprocess.run([*COMMAND, "1", "-o", "o.npy"], preexec_fn=lambda: os.close(closed), check=True)
    assert Path("o.npy").stat().st_size == 136 and np.load("o.npy") == 1


def test_a_container_on_stdin_is_protected_too():
    np.savez("m.npz", a=1, b=2)
    with open("m.npz", "rb") as stdin:
        done = subprocess.run([*COMMAND, "a", "a=-:a", "-o", "m.npz"], stdin=stdin, capture_output=True)
    assert b"would drop" in done.stderr and list(np.load("m.npz")) == ["a", "b"]


def test_a_name_that_stdout_cannot_encode():
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert subprocess.check_output([*COMMAND, "2*é", "é=1", "--grad", "é"], env=env).endswith(b"grad_\\xe9 = 2\n")
