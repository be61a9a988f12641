import shutil
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

from tcalc.engine import Settings
from tcalc.engine.cluster import connection, waiting
from tests.engine.cluster import faults
from tests.engine.cluster.farm import Farm
from tests.support import run


@pytest.fixture(scope="package")
def shared_farm(tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("farm"))
    yield farm
    farm.close()


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that a busy machine causes no errors and no notes."""
    monkeypatch.setattr(waiting, "PATIENCE", 60)
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 60)


@pytest.fixture
def farm(shared_farm):
    """Two healthy workers of two threads each."""
    shared_farm.staff(2)
    shared_farm.client.run(faults.heal)
    return shared_farm


@pytest.fixture
def address(farm):
    return farm.address


@pytest.fixture
def maps():
    """Counts what is sent to the cluster."""
    with mock.patch.object(connection.Cluster, "map", autospec=True, side_effect=connection.Cluster.map) as spy:
        yield spy


@pytest.fixture
def on_note(monkeypatch):
    """`on_note[words] = action` acts once, when a note of a run in this process has the words. They must come.

    A function of the note may stand for the words.
    """
    actions = {}

    def notify(note):
        for words in [words for words in actions if (words(note) if callable(words) else words in note)]:
            actions.pop(words)()

    monkeypatch.setattr(waiting, "PATIENCE", 0.4)
    monkeypatch.setattr(waiting, "_REPEAT_SECONDS", 0)
    monkeypatch.setattr("tcalc.cli.evaluate.notifier", lambda arguments: notify)
    yield actions
    assert not actions


@pytest.fixture
def small_tiles(monkeypatch):
    """The command then sends small work too, in many tasks."""
    monkeypatch.setattr("tcalc.cli.options.Settings", partial(Settings, tile=30_000))


@pytest.fixture
def signs(tmp_path_factory):
    """A folder in which faults leave word."""
    return tmp_path_factory.mktemp("signs")


@pytest.fixture
def same_files(address, small_tiles):
    """Runs a command here and on the cluster. Both must print the same, and fill `out` alike."""

    def outcome(*words):
        shutil.rmtree("out", ignore_errors=True)
        return run(*words, "--jit", "never").stdout, {path: path.read_bytes() for path in Path("out").glob("*")}

    def compare(*words):
        assert outcome(*words) == outcome(*words, "--cluster", address)

    return compare
