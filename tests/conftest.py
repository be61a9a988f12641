import os
from pathlib import Path

import pytest

from tests.support import PATHS, evaluate

# Kernels outlive a run of the tests, but stay out of the user's own cache.
os.environ.setdefault("TCALC_CACHE", str(Path(__file__).parent.parent / ".pytest_cache" / "tcalc"))


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path.with_name(f"{tmp_path.name}-state")))


@pytest.fixture(params=PATHS)
def settings(request):
    """Each engine and path in turn."""
    return PATHS[request.param]


@pytest.fixture
def calc(settings):
    """`calc(source, **inputs)`, on each engine and path in turn."""
    return lambda source, /, **inputs: evaluate(source, settings, **inputs)
