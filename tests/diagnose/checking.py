"""Running `check` on arrays in memory."""

import numpy as np

from tcalc.api.tensors import value_of
from tcalc.diagnose.check.checker import Inquiry
from tcalc.diagnose.check.verdict import check
from tcalc.errors import Script
from tcalc.session import Session
from tcalc.storage import ArrayStore
from tests.diagnose.kernels import DTYPES, INPUTS, KERNELS, STYLES, Machine
from tests.support import BFLOAT16, PATHS


def checker(program, target="out", settings=PATHS["reference"], /, **inputs):
    """A function from an output to its finding. The input `dy`, if there is one, is the upstream gradient."""
    session = Session(settings, lambda note: None, seed=0)
    for name, array in inputs.items():
        session.bind(name, value_of(name, array))
    result = session.value_of(Script(program))
    if target != "out":
        result = session.gradients(result, [target.removeprefix("grad_")], session.scope.names.get("dy"))[target]

    def finding_for(got):
        store = ArrayStore(np.asarray(got).view("V2" if got.dtype == BFLOAT16 else got.dtype))
        return check(session, [result], [(target, store)], Inquiry()).findings[0]

    return finding_for


def finding(program, got, /, **inputs):
    return checker(program, **inputs)(got)


def verdicts_on_kernel(name, dtype):
    """For the honest kernel in each style, and last for the faulty one."""
    program, data, target, honest, faulty = KERNELS[name]
    inputs = {key: array.astype(DTYPES[dtype]) for key, array in INPUTS[data].items()}
    wide = {key: array.astype(np.float32) for key, array in inputs.items()}
    check = checker(program, target, **inputs)
    with np.errstate(all="ignore"):
        outputs = [honest(Machine(dtype, style), **wide) for style in STYLES]
        outputs.append(faulty(Machine(dtype, STYLES[0]), **wide))
        return [check(got.astype(DTYPES[dtype])).verdict for got in outputs]
