"""Plans for inputs that have a shape and no data, and the plans of large inputs for small ones."""

import contextlib
from unittest import mock

from tcalc.dtypes import DTYPES
from tcalc.engine import Settings
from tcalc.errors import Script
from tcalc.ops.leaves import stored
from tcalc.ops.linalg import products
from tcalc.ops.shape import gather, views
from tcalc.session import Session, named_results
from tcalc.storage import Declared


def plan_of(source, settings=None, /, **shapes):
    """A shape may end in the name of a dtype."""
    session = Session(settings or Settings(), lambda note: None)
    for name, shape in shapes.items():
        *shape, dtype = shape if shape and isinstance(shape[-1], str) else (*shape, "float32")
        store = Declared(tuple(shape), DTYPES[dtype])
        store.device = 0 if session.settings.engine == "cupy" else None
        session.bind(name, stored(store))
    return session.program(list(named_results(session.last_statement(Script(source))).values())).plan()


@contextlib.contextmanager
def as_if_large():
    with (
        mock.patch.object(views, "LEAST_FUSED_JOIN", 1),
        mock.patch.object(gather, "_LARGE_TABLE", 1),
        mock.patch.object(products, "_LEAST_FUSED_OUTER", 1),
    ):
        yield
