"""Every op states, or its kind implies, what each transformation needs. Formulas are in display/test_formula.py."""

import numpy as np
import pytest

from tcalc.api.tensors import value_of
from tcalc.autodiff.reverse import gradients
from tcalc.autodiff.vmap import batched
from tcalc.diagnose.explain import explain
from tcalc.diagnose.why.blame import blame
from tcalc.display.formula import formula_of
from tcalc.dtypes import numeric
from tcalc.engine import Settings
from tcalc.errors import Script, TcalcError
from tcalc.graph.kinds import ELEMENTS, MATRICES, WHOLE, Composite, Leaf
from tcalc.graph.node import OPS, Node, ancestry
from tcalc.interpreter.values import Builtin
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.ops.pointwise.power import sqrt
from tcalc.ops.reduce.reductions import sum_
from tcalc.ops.registry import Function
from tcalc.ops.shape.views import reshape
from tcalc.session import Session
from tests.ops.samples import all_rows
from tests.support import assert_matches

ROWS = [row for row in all_rows() if row.varied and "f" in row.kinds]


def session_with(**inputs):
    session = Session(Settings(jit="never"), lambda note: None, seed=0)
    return session, [session.bind(name, value_of(name, np.asarray(value))) for name, value in inputs.items()]


def test_every_primitive_says_what_it_works_over():
    primitives = [op for op in OPS.values() if not isinstance(op, Leaf | Composite)]
    assert [op.name for op in primitives if not (op.over or op.stacked)] == []


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_a_nan_is_followed_through_every_function(row):
    """If an op understated which elements reach which, the NaN would seem to be made there."""
    name = row.varied[0]
    x = row.inputs[name].copy()
    x.flat[-1:] = np.nan
    session, _ = session_with(**row.inputs | {name: x})
    try:
        result = session.value_of(Script(row.source))
        has_nan = np.isnan(numeric(session.force(result))).any()
    except TcalcError:
        return
    for node in ancestry([result]):
        assert node.op.over in (None, ELEMENTS, MATRICES, WHOLE, *node.params), node
    if has_nan:
        (found,) = blame(session, {"out": result}, nan_only=True)
        assert (found.chain[-1].held_by, found.chain[-1].at) == (name, tuple(extent - 1 for extent in x.shape))


# Its adjoint is wrong on purpose, to tell it from that of the expansion.
PAIR_SUMS = Composite(
    "pair_sums",
    expand=lambda x, w: sum_(reshape(x * w, (-1, 2)), (1,), x.dtype),
    adjoint=lambda g, node, position: 10 * sum_(g) * node.args[1 - position],
)


def pair_sums(x: "Node", w: "Node"):
    return PAIR_SUMS.node([x, w], (x.size // 2,), x.dtype)


def test_a_composite_without_rules_is_batched_and_keeps_its_adjoint():
    many, weights = np.arange(12.0).reshape(3, 4), np.array([1.0, 2, 3, 4])
    session, (x, w, stack) = session_with(x=np.zeros(4), w=weights, stack=many)
    result = batched(pair_sums(x, w), {x: stack})
    assert sum(node.op is PAIR_SUMS for node in ancestry([result])) == 0
    assert_matches(session.force(result), (many * weights).reshape(3, 2, 2).sum(2))
    for_stack, for_w = map(session.force, gradients(result, [stack, w]))
    assert_matches(for_stack, np.tile(20 * weights, (3, 1)))
    assert_matches(for_w, 20 * many.sum(0))


def test_a_composite_without_rules_is_seen_through():
    session, (x, w) = session_with(x=[-1.0, 1, 1, -1], w=np.ones(4))
    second = reshape(pair_sums(sqrt(x), w), (2, 1)) * 1
    session.bind("y", second)
    (found,) = blame(session, {"out": session.value_of(Script("y[1]"))})
    assert found.chain[-1].at == (3,)
    assert formula_of(pair_sums(x, w), session.scope.names) == ["sum(reshape(x * w, (2, 2)), axis=1)"]


def test_a_composite_without_rules_wraps_around_where_its_expansion_does():
    session, _ = session_with(x=np.int8([100, 100, 1, 2]), w=np.ones(4, "int8"))
    session.bind("pairs", Builtin(Function("pair_sums", pair_sums, "", "", "", (), False)))
    assert explain(session, session.run(Script("pairs(x, w)"))).wrapped == 1


def test_every_op_that_wraps_has_a_value_in_floats():
    wrapping = [op for op in OPS.values() if isinstance(op, Elementwise) and op.wraps]
    assert wrapping and [op.name for op in wrapping if "f" not in op.accepts and not op.unwrapped] == []
