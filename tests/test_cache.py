"""The cache holds code, so nothing is taken from where another user could have put it."""

import os
from pathlib import Path

import pytest

from tcalc.cache import cache_file, cache_folder
from tcalc.engine.kernels.kernel_cache import load_cached

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture(autouse=True)
def default(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda *_, **__: str(tmp_path / "tcalc"))
    monkeypatch.setenv("TCALC_CACHE", "above/chosen")
    os.makedirs("above/chosen", 0o700)
    return str(tmp_path / "tcalc")


@pytest.mark.parametrize("folder, mode", [("above/chosen", 0o755), ("above", 0o1777)])
def test_a_private_folder_is_used(folder, mode):
    os.chmod(folder, mode)
    assert cache_folder() == os.path.realpath("above/chosen")


@pytest.mark.parametrize(
    "folder, mode", [("above/chosen", 0o770), ("above/chosen", 0o707), ("above/chosen", 0o1777), ("above", 0o777)]
)
def test_a_folder_that_others_can_write_or_swap_is_passed_over(folder, mode, default):
    os.chmod(folder, mode)
    assert cache_folder() == default
    os.chmod(default, 0o777)
    assert cache_folder() is None and cache_file("grammar") is None


@as_root
@pytest.mark.parametrize("folder", ["above/chosen", "above"])
def test_a_folder_of_another_user_is_passed_over(folder, default):
    os.chown(folder, 12345, -1)
    assert cache_folder() == default


@pytest.mark.parametrize(
    "expose", [lambda path: os.chmod(path, 0o666), pytest.param(lambda path: os.chown(path, 12345, -1), marks=as_root)]
)
def test_a_file_that_another_could_have_written_is_built_again(expose):
    def load(content):
        def build(path):
            Path(path).write_bytes(content)
            os.chmod(path, 0o777)  # as under a umask of 0

        return load_cached("key", ".so", build, lambda path: Path(path).read_bytes()[:3])

    assert (load(b"old"), load(b"new")) == (b"old", b"old")
    expose(next(Path("above/chosen").iterdir()))
    assert load(b"new") == b"new"
