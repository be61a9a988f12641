"""Every op has a GPU form, and the adapter puts right what CuPy does differently."""

import re
from pathlib import Path

import numpy as np
import pytest

import tcalc.ops
from tcalc import TcalcError
from tcalc.engine.gpu.device import current_gpu
from tcalc.engine.gpu.library import DeviceLibrary, device_library
from tcalc.engine.plan.terms import GATHER
from tcalc.graph.kinds import Leaf, Reduction
from tcalc.graph.node import OPS
from tcalc.ops.guards import machine_arithmetic
from tcalc.ops.leaves import stored
from tcalc.ops.pointwise.elementwise import Elementwise
from tcalc.storage import Declared
from tests.support import BFLOAT16, CUPY, assert_matches, evaluate

# In CuPy's source, each of these does what NumPy's does on the dtypes that reach it. Read it before you add a name.
# Known not to: floor_divide, remainder, rsqrt, expm1, log1p, maximum.reduce, special.i0e and i1e, anything random.
VETTED = """
abs absolute add arange arccos arccosh arcsin arcsinh arctan arctanh argsort ascontiguousarray asarray
broadcast_arrays broadcast_to concatenate conjugate cos cosh cumprod cumsum diagonal empty empty_like equal exp exp2 eye
fft flip floor isfinite isinf isnan log log10 log2 maximum minimum moveaxis multiply negative not_equal ones ones_like
rint searchsorted sin sinh sort sqrt subtract tan tanh where zeros zeros_like
argmax asnumpy clip frexp ldexp linalg.eig linalg.qr nonzero prod take
linalg.cholesky linalg.det linalg.eigh linalg.eigvalsh linalg.inv linalg.slogdet linalg.solve linalg.svd
special.digamma special.erfinv special.gamma special.gammaln special.zeta
"""


# The engine has kernels of its own for the ops that call these.
NEVER_CALLED = ("matmul", "sort_at")
# Only shortcuts call these, and test_shortcuts.py shows that a GPU takes none.
ON_CPU = ("correlate", "gauss_jordan", "has_determinants", "isin", "order_part", "sorted_part", "vecdot")


def is_vetted(name):
    return name in (*VETTED.split(), *NEVER_CALLED, *ON_CPU) or hasattr(DeviceLibrary, name)


def is_expanded(op, kind):
    z = stored(Declared((2,), tcalc.dtypes.COMPLEX128))
    return op.expand and (kind in "biu" or (kind == "c" and op.expand(*[z] * len(op.operands)) is not None))


@pytest.mark.parametrize("op", OPS.values(), ids=str)
def test_every_op_has_a_gpu_form(op):
    if isinstance(op, Reduction):
        assert op.c
    elif isinstance(op, Elementwise) and op.ufunc:
        kinds = {op.dtype(dtype).kind for dtype in tcalc.dtypes.DTYPES.values()} & set(op.accepts)
        needs_library = {kind for kind in kinds - set(op.c) if not is_expanded(op, kind)}
        assert not needs_library or is_vetted(op.ufunc), f"{op.ufunc} is called on {needs_library}"
    else:
        assert isinstance(op, Leaf) or op is GATHER or op.compute or op.expand


def test_ops_call_only_functions_whose_cupy_source_was_read():
    texts = [path.read_text(encoding="utf-8") for path in Path(tcalc.ops.__file__).parent.rglob("*.py")]
    sources = "".join(text for text in texts if "xp: Node" not in text)  # interp has an argument of that name
    assert [name for name in set(re.findall(r"\bxp\.([\w.]+)", sources)) if not is_vetted(name)] == []


@pytest.fixture
def agree(cupy):
    def check(source, rtol=0.0, **inputs):
        got, want = evaluate(source, CUPY, **inputs), evaluate(source, **inputs)
        assert_matches(got, want, rtol)
        if got.dtype.kind == "c":
            np.testing.assert_array_equal(*(np.isnan([z.real, z.imag]) for z in (got, want)))

    return check


def test_real_ops_beside_a_library_call_keep_their_own_forms(agree):
    x, y = np.array([1, 5, -7.5]), np.array([0.1, np.inf, 2])
    agree("sort(x) // y + real(complex(x % y, 1))", x=x, y=y)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("source", ["expm1(z)", "log1p(z)"])
def test_complex_functions_near_zero(agree, source, dtype):
    z = np.array([1e-5 + 2e-5j, -3e-12 + 1e-12j, 0.3 - 0.2j, -2 + 1j, 0], dtype)
    want = {"expm1(z)": z + z**2 / 2 + z**3 / 6, "log1p(z)": z - z**2 / 2 + z**3 / 3 - z**4 / 4}[source]
    tolerance = 8 * np.finfo(dtype).eps
    assert_matches(evaluate(source, CUPY, z=z)[:2], want[:2], tolerance)
    agree(source, tolerance, z=z[2:])


def test_complex_powers_signs_and_quotients_at_their_special_points(agree):
    z = np.array([0, 1j, 1 + 1j, -2, 4j])
    for exponent in (0, 1, 2, 7, -1, -2):
        agree("z ^ n", z=z[exponent < 0 :], n=np.complex128(exponent))
    agree("z ^ n", 1e-14, z=z[:, None], n=np.array([0.5, 2 + 1j, -1.5, 1j]))
    agree("sign(z)", 1e-15, z=np.array([0, 3 - 4j, complex(-np.inf, 1), complex(2, np.inf), complex(np.inf, np.inf)]))
    agree("z / w", 1e-15, z=z[:, None], w=np.array([0, np.inf, 3, 1e300 + 2e300j, 1 - 2j]))


@pytest.mark.parametrize(
    "source", ["cumsum(x)", "sort(x)", "x[[2, 0]]", "complex(x, x) * 2", "x @ ones_like(x)", "abs(complex64(x))"]
)
def test_subnormals_survive_the_library(agree, source):
    agree(source, x=np.array([3e-42, 1e-45, -1e-39], np.float32))


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16], ids=str)
def test_half_types_pass_through_calls(agree, dtype):
    x = np.array([[1.5, -0.0, np.inf], [3e-5, -7, 2]]).astype(dtype)
    agree("concatenate([x, x[[1, 0]], sort(x)]) * real(complex(x[0], 1))", x=x)


@pytest.mark.parametrize(
    ("source", "inputs"),
    [
        ("x ^ n", {"x": np.array([2, 3]), "n": np.array([1, -1])}),
        ("x[n]", {"x": np.arange(3.0), "n": np.array([0, 3])}),
        ("inv(a)", {"a": np.ones((2, 2))}),
        ("solve(a, a)", {"a": np.zeros((3, 2, 2))}),
        ("cholesky(a)", {"a": -np.eye(2)}),
    ],
)
def test_errors_are_those_of_the_numpy_engine(cupy, source, inputs):
    with pytest.raises(TcalcError) as on_the_cpu:
        evaluate(source, **inputs)
    with pytest.raises(type(on_the_cpu.value)) as on_the_gpu:
        evaluate(source, CUPY, **inputs)
    assert on_the_gpu.value.message == on_the_cpu.value.message


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_floats_outside_an_integer_do_not_saturate(agree, dtype):
    with machine_arithmetic():
        agree(f"{dtype}(x)", x=np.array([-1e30, -300.5, -1, 300.5, 5e9, 1e19, np.inf, np.nan]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_nan_sorts_last(agree, dtype):
    x = np.array([1, np.copysign(np.nan, -1), -np.inf, np.nan, -0.0, 0, np.copysign(np.nan, -1)], dtype)
    for source in ("sort(x)", "argsort(x)", "median(x)", "argsort(stack([x, x]))", "unique(x)"):
        agree(source, x=x)


@pytest.mark.parametrize("start", [[0], [1e-300, 1e-20], [np.inf, 1e-300, 1e-300]], ids=str)
def test_a_running_product_takes_its_factors_in_order(agree, start):
    x = np.array([*start, *[3] * 1400], float)
    agree("cumprod(x)", x=x)
    agree("cumprod(x, axis=0)", x=np.stack([x, -x], 1))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32", "complex64"])
@pytest.mark.parametrize("shape", [(128,), (129,), (16500,), (3, 300, 2)], ids=str)
def test_running_sums_in_runs(agree, shape, dtype):
    x = np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)
    agree(f"cumsum(x * {'1j' if dtype == 'complex64' else 'True'}, axis={len(shape) // 2})", x=x)


def test_an_integer_product_with_more_rows_than_a_grid_has_blocks(cupy):
    gpu, column = current_gpu(), (np.arange(8_388_481, dtype=np.int32) % 11).astype(np.int8)[:, None]
    product = tcalc.evaluate("a @ b", {"a": gpu.upload(column), "b": np.full((1, 1), 3, np.int8)}, engine="cupy")
    assert np.array_equal(product.get(), 3 * column)


_HALF_LINE = np.concatenate([np.geomspace(1e-12, 1e12, 97), np.linspace(0.1, 40, 134), [1.4616321449683623, 700]])


@pytest.mark.parametrize(
    "source",
    [
        *("lgamma(x)", "gamma(x)", "digamma(x)", "polygamma(1, x)", "polygamma(4, x)", "polygamma(40, x)"),
        *("erfinv(x)", "i0(x)", "i1(x)", "i0e(x)", "i1e(x)", "grad(i1(x), x)", "grad(grad(i0e(x), x), x)"),
    ],
)
def test_the_cuda_forms_of_special_functions(agree, source):
    agree(source, 3e-14, x=np.concatenate([_HALF_LINE, [0, -0.0, -0.25, -1, -7.75, 1e300, np.inf, -np.inf, np.nan]]))


@pytest.mark.parametrize("count", [0, 1, 2, 1000])
@pytest.mark.parametrize(("before", "after"), [((), ()), ((2,), (3,))])
def test_repeated_places_add_up(cupy, count, before, after):
    gpu, rng = current_gpu(), np.random.default_rng(0)
    places, terms = rng.integers(0, 7, count), rng.integers(-9, 9, (*before, count, *after)).astype("float32")
    want = rng.integers(-9, 9, (*before, 9, *after)).astype(float)
    totals = gpu.upload(want)
    device_library(gpu).add_at(totals, gpu.upload(places), gpu.upload(terms), len(before))
    np.add.at(want, (*[slice(None)] * len(before), places), terms)
    assert_matches(totals.get(), want, rtol=0)
