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


@pytest.fixture
def farm(shared_farm, monkeypatch):
    """Two healthy workers of two threads each."""
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 60)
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
    """`on_note[words] = action` acts once, when a note of a run in this process has the words. They must come."""
    actions = {}

    def notify(note):
        for words in [words for words in actions if words in note]:
            actions.pop(words)()

    monkeypatch.setattr(waiting, "PATIENCE", 0.4)
    monkeypatch.setattr("tcalc.cli.evaluate.notifier", lambda arguments: notify)
    yield actions
    assert not actions


@pytest.fixture
def same_files(address, monkeypatch):
    """Runs a command here and on the cluster, in small tiles. Both must print the same, and fill `out` alike."""
    monkeypatch.setattr("tcalc.cli.options.Settings", partial(Settings, tile=30_000))

    def outcome(*words):
        shutil.rmtree("out", ignore_errors=True)
        return run(*words, "--jit", "never").stdout, {path: path.read_bytes() for path in Path("out").glob("*")}

    def compare(*words):
        assert outcome(*words) == outcome(*words, "--cluster", address)

    return compare
