import numpy as np
import pytest

from tcalc.errors import Script
from tcalc.ops.leaves import bare
from tcalc.ops.rebuild import rebuilt
from tcalc.session import Session
from tests.support import PATHS, assert_matches


@pytest.fixture
def session():
    return Session(PATHS["reference"], lambda note: None)


def test_a_widened_graph_does_not_round(session):
    root = session.value_of(Script("x = float16([1, 2]); float32(x + 1e-9) - x + int8(2.7)"))
    wide = rebuilt([root], widen=True)[root]
    assert_matches(session.force(root), [2, 2], dtype="float32")
    assert_matches(session.force(wide), np.full(2, 2 + 1e-9))
    assert wide.origin == root.origin


def test_a_replacement_reaches_only_what_depends_on_it(session):
    root = session.value_of(Script("x = float32(2); y = float32(5); x * y"))
    x, y = (session.scope.names[name] for name in "xy")
    new = rebuilt([root], {x: bare(3.0)})
    assert new[y] is y
    assert_matches(session.force(new[root]), 15, dtype="float32")
