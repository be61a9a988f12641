"""Running `check` on arrays in memory."""

import numpy as np

from tcalc import api
from tcalc.diagnose.check import check
from tcalc.errors import Script
from tcalc.session import Session
from tcalc.storage import ArrayStore
from tests.diagnose.kernels import INPUTS, KERNELS, Machine
from tests.support import BFLOAT16, PATHS


def finding(program, got, target="out", settings=PATHS["reference"], /, **inputs):
    """The input `dy`, if there is one, is the upstream gradient."""
    session = Session(settings, lambda note: None, seed=0)
    for name, array in inputs.items():
        session.bind(name, api.value_of(name, array))
    result = session.value_of(Script(program))
    if target != "out":
        result = session.gradients(result, [target.removeprefix("grad_")], session.scope.names.get("dy"))[target]
    got = np.asarray(got)
    return check(session, target, result, ArrayStore(got.view("V2") if got.dtype == BFLOAT16 else got))


def finding_for_kernel(name, dtype, style, *, faulty=False):
    program, data, target, *kernels = KERNELS[name]
    machine = Machine(dtype, style)
    inputs = {key: machine.stored(array) for key, array in INPUTS[data].items()}
    with np.errstate(all="ignore"):
        got = kernels[faulty](machine, **{key: array.astype(np.float32) for key, array in inputs.items()})
    return finding(program, machine.stored(got), target, **inputs)
