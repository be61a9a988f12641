"""Every row of the table of samples: values, dtypes, two derivatives and empty shapes, on each engine and path."""

import re
import warnings
from functools import cache

import numpy as np
import pytest

from tcalc import TcalcError
from tcalc.ops.registry import FUNCTIONS
from tests.ops.samples import all_rows
from tests.support import BFLOAT16, assert_matches, evaluate, finite_differences, widen

ROWS = all_rows()
F16, F32, F64, C64, C128 = map(np.dtype, ["float16", "float32", "float64", "complex64", "complex128"])
TOLERANCE = {F16: 1e-3, BFLOAT16: 8e-3, F32: 2e-6, C64: 2e-6, F64: 1e-13, C128: 1e-13}
REAL = [*map(np.dtype, ["bool", "int8", "int32", "int64", "uint8", "uint64"]), F16, BFLOAT16, F32, F64]
# A kernel takes time to build, and the other dtypes differ from these only by a cast.
COMPILED = [*map(np.dtype, ["bool", "int32", "uint8"]), F32, F64]


def kind(dtype):
    return "f" if dtype == BFLOAT16 else dtype.kind


def in_dtype(x, dtype):
    if dtype.kind == "c":
        return np.asarray(x + 0.5j * np.roll(x, 1), dtype)
    return np.asarray({"b": x > 0, "i": np.ceil(x), "u": np.ceil(abs(x))}.get(dtype.kind, x)).astype(dtype)


def inputs_in(row, dtype):
    return row.inputs | {name: in_dtype(row.inputs[name], dtype) for name in row.varied}


def reference(row, inputs):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return np.asarray(row.reference(**inputs))


def widened(row, inputs):
    return inputs | {name: widen(inputs[name]) for name in row.varied}


def expected(row, dtype, inputs):
    """The value, as exactly as the reference gives it, and the dtype that it should have."""
    is_exact = kind(dtype) in "biu"
    value = reference(row, inputs if is_exact and not row.floating else widened(row, inputs))
    result = value.dtype
    if result.kind in "fc" and row.varied:
        precision = np.result_type(dtype if row.floating else result, F32) if is_exact else dtype
        value = reference(row, widened(row, inputs))
        if result.kind == "c":
            result = C128 if precision in (F64, C128) else C64
        else:
            result = {C64: F32, C128: F64}.get(precision, precision)
    if row.dtype is not None:
        result = row.dtype if isinstance(row.dtype, str | np.dtype) else row.dtype(dtype)
    return value, np.dtype(result)


def weights(like, seed):
    """Eighths, which every float dtype holds exactly."""
    parts = np.random.default_rng(seed).integers(3, 16, (2, *like.shape)) / 8
    return np.asarray(parts[0] - 1j * parts[1] if like.dtype.kind == "c" else parts[0])


def slopes(row, inputs, upstream, step=1e-6):
    def by(name):
        return finite_differences(lambda v: upstream.conj() * reference(row, inputs | {name: v}), inputs[name], step)

    return [by(name) for name in row.varied]


def curvatures(row, inputs, upstream, directions, step=1e-4):
    """The Hessian times a direction."""
    ahead, behind = (
        slopes(row, inputs | {name: inputs[name] + side * v for name, v in directions.items()}, upstream, step)
        for side in (step, -step)
    )
    return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


@cache
def checks(row, dtype):
    """The inputs for one dtype, and a list of (source, value, dtype, tolerance). `$` is the dtype's tag in a name."""
    inputs = inputs_in(row, dtype)
    value, result = expected(row, dtype, inputs)
    call = f"sample({', '.join(f'{name}$' for name in inputs)})"
    tolerance = max(TOLERANCE.get(result, 0), TOLERANCE.get(dtype, 0) if row.varied else 0)
    found = [(call, value, result, tolerance)]
    if row.orders and kind(dtype) in "fc" and kind(result) in "fc":
        wide, upstream = widened(row, inputs), weights(value, 0)
        inputs = inputs | {"upstream": upstream.astype(result)}
        gradients = [f"grad({call}, {name}$, upstream$)" for name in row.varied]
        for source, slope in zip(gradients, slopes(row, wide, upstream), strict=True):
            found.append((source, slope, dtype, max(2 * tolerance, 1e-7)))
        if row.orders > 1 and dtype in (F64, C128):
            directions = {name: weights(wide[name], seed) for seed, name in enumerate(row.varied, 1)}
            inputs |= {f"along_{name}": v for name, v in directions.items()}
            terms = [f"sum(conj(along_{name}$) * {g})" for name, g in zip(row.varied, gradients, strict=True)]
            for name, curvature in zip(row.varied, curvatures(row, wide, upstream, directions), strict=True):
                found.append((f"grad({' + '.join(terms)}, {name}$)", curvature, dtype, max(2 * tolerance, 2e-5)))
    return inputs, found


def assert_close(got, want, dtype, tolerance, source):
    scale = np.max(np.abs(widen(want)), initial=1, where=np.isfinite(widen(want)))
    try:
        assert_matches(got, want, tolerance, tolerance * scale / 4, dtype)
    except AssertionError as error:
        error.add_note(f"in {source}, which gave {got.dtype} {got.shape}")
        raise


def run_checks(row, dtypes, settings):
    """All in one program, so that a compiled path builds few kernels."""
    inputs, wanted = {}, []
    for dtype in dtypes:
        own_inputs, found = checks(row, dtype)
        inputs |= {f"{name}_{dtype}": value for name, value in own_inputs.items()}
        wanted += [(source.replace("$", f"_{dtype}"), *rest) for source, *rest in found]
    program = f"sample({', '.join(row.inputs)}) = {row.source}\n({', '.join(source for source, *_ in wanted)},)"
    for got, (source, want, dtype, tolerance) in zip(evaluate(program, settings, **inputs), wanted, strict=True):
        assert_close(got, want, dtype, tolerance * row.slack, source)


def check_empty(row, settings):
    dtype = F32 if "f" in row.kinds else next(dtype for dtype in [*REAL, C64] if dtype.kind in row.kinds)
    inputs = inputs_in(row, dtype)
    inputs |= {name: inputs[name][:0] for name in row.varied if inputs[name].ndim}
    try:
        want, result = expected(row, dtype, inputs)
    except (ValueError, IndexError):
        with pytest.raises(TcalcError):
            evaluate(row.source, settings, **inputs)
        return
    targets = row.varied if row.orders and dtype == F32 and kind(result) in "fc" else []
    program = f"out = {row.source}; (out, {', '.join(f'grad(out, {name})' for name in targets)})"
    got, *gradients = evaluate(program, settings, **inputs)
    assert_close(got, want, result, 1e-6, "the empty case")
    assert [(g.shape, g.dtype) for g in gradients] == [(inputs[name].shape, dtype) for name in targets]


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_row(row, settings):
    real = COMPILED if settings.jit == "always" or settings.engine != "numpy" else REAL
    # Some complex functions have no C form, and would take the real ones beside them off the compiled path.
    for group in (real, [C64, C128]) if row.varied else ([F64],):
        if dtypes := [dtype for dtype in group if kind(dtype) in row.kinds or not row.varied]:
            run_checks(row, dtypes, settings)
    if row.empty and row.varied:
        check_empty(row, settings)


def test_every_function_has_a_row():
    """But for `load`, whose operand is a file: the tests of the file formats cover it."""
    names = [name for row in ROWS for name in re.findall(r"([\w.]+)\(", row.source)]
    called = {FUNCTIONS.get(name.removeprefix("np.")) or FUNCTIONS.get(name.rpartition(".")[2]) for name in names}
    assert sorted({function.name for function in FUNCTIONS.values() if function not in called}) == ["load"]
