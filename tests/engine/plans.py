"""Plans for inputs that have a shape and no data."""

from tcalc.dtypes import FLOAT32
from tcalc.engine import Settings
from tcalc.errors import Script
from tcalc.ops.leaves import stored
from tcalc.session import Session, named_results
from tcalc.storage import Declared


def plan_of(source, settings=None, /, **shapes):
    session = Session(settings or Settings(), lambda note: None)
    for name, shape in shapes.items():
        session.bind(name, stored(Declared(shape, FLOAT32)))
    return session.program(list(named_results(session.last_statement(Script(source))).values())).plan()
