import pytest

from tcalc.diagnose import scan
from tcalc.diagnose.diff import hints, rearrangements


@pytest.fixture
def small_tiles(monkeypatch):
    """A few hundred elements then cross as many tile edges as a large file does."""
    for module in (scan, hints, rearrangements):
        monkeypatch.setattr(module, "TILE", 32)


@pytest.fixture(params=["one tile", "many tiles"])
def tiling(request):
    if request.param == "many tiles":
        request.getfixturevalue("small_tiles")
