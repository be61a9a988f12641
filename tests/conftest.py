import contextlib
import gc
import os
import shlex
import signal
import tempfile
from pathlib import Path

import pytest

from tcalc import TcalcError
from tcalc.engine.kernels.compiler import find_compiler
from tcalc.ops.registry import FUNCTIONS
from tests.support import CUPY, ON_A_GPU, PATHS, evaluate

# Kernels outlive a run of the tests, but stay out of the user's own cache.
os.environ.setdefault("TCALC_CACHE", str(Path(__file__).parent.parent / ".pytest_cache" / "tcalc"))
FUNCTIONS.load_all()  # Some tests go through every op.


def pytest_sessionstart():
    # A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C would then wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if ON_A_GPU:
        try:
            evaluate("sum(arange(3))", CUPY)
        except TcalcError as error:
            pytest.exit(str(error), returncode=1)


def pytest_collection_modifyitems(config, items):
    """On a GPU, only what uses it is run."""

    def uses_it(item):
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        return "cupy" in item.fixturenames or parameters.get("settings") == "cupy"

    gc.freeze()  # or each collection of garbage would go through every test and module
    if ON_A_GPU:
        config.hook.pytest_deselected(items=[item for item in items if not uses_it(item)])
        items[:] = filter(uses_it, items)


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Pytest's own lists the folders of all earlier tests, to number the next."""
    return Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp()))


@pytest.fixture
def unoptimised(monkeypatch):
    """Kernels build in under half the time. For tests of what is generated, unless TCALC_TEST_OPTIMISED is set."""
    if (command := find_compiler()) and not os.environ.get("TCALC_TEST_OPTIMISED"):
        # The last -O counts, and tcalc puts its own after the words of CC.
        flags = "-O0 -pipe -fno-asynchronous-unwind-tables -Dalways_inline=unused"
        monkeypatch.setenv("CC", shlex.join(["sh", "-c", f'exec "$0" "$@" {flags}', *command]))


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path.with_name(f"{tmp_path.name}-state")))


@pytest.fixture
def cupy(monkeypatch):
    """CuPy's test double, which the engine then runs on; under scripts/test-gpu, CuPy itself."""
    from tests.engine.gpu import double

    monkeypatch.setattr("tcalc.diagnose.scan.WORTH_A_DEVICE", 2)  # or small tensors would never reach its kernels
    with contextlib.nullcontext(__import__("cupy")) if ON_A_GPU else double.installed() as module:
        yield module


@pytest.fixture(params=[*PATHS, "cupy"])
def settings(request):
    """Each engine and path in turn."""
    if request.param == "cupy":
        request.getfixturevalue("cupy")
        return CUPY
    return PATHS[request.param]


@pytest.fixture
def calc(settings):
    """`calc(source, **inputs)`, on each engine and path in turn."""
    return lambda source, /, **inputs: evaluate(source, settings, **inputs)
