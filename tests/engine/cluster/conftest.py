from unittest import mock

import pytest

from tcalc.engine.cluster import connection, waiting
from tests.engine.cluster import faults
from tests.engine.cluster.farm import Farm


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
