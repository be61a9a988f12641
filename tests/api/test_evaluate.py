import concurrent.futures

import numpy as np
import pytest
import scipy.sparse

import tcalc
from tests.support import BFLOAT16, assert_matches

X = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], "float32")


def test_results_are_arrays_or_tuples_of_them():
    total = tcalc.evaluate("sum(x) * k", {"x": X, "k": 2})
    assert isinstance(total, np.ndarray)
    assert_matches(total, np.float32(42))
    value, slope = tcalc.evaluate("(x^2, grad(x^2, x))", {"x": X})
    assert_matches(value, X**2)
    assert_matches(slope, 2 * X)


@pytest.mark.parametrize("jit", ["never", "always"])
@pytest.mark.parametrize(
    "source", ["(x, x)", "(x.T, x[0])", "(x * 1, real(x))", "y = x + 1; (y, y)", "(ones(3), [1, 2])"]
)
def test_results_share_no_memory(source, jit):
    x = X.copy()
    program = tcalc.compile(source, {"x": (x.shape, x.dtype)}, jit=jit)
    first, second = program({"x": x})
    before = [first.copy(), second.copy()]
    first[...] = -1
    assert_matches(second, before[1])
    second[...] = -1
    assert_matches(x, X)
    for again, want in zip(program({"x": x}), before, strict=True):
        assert_matches(again, want)


@pytest.mark.parametrize("x", [X.astype(">f4"), np.asfortranarray(X), X[::-1, ::2], np.broadcast_to(X[0], (2, 3))])
def test_a_compiled_program_takes_any_strides_and_byte_order(x):
    program = tcalc.compile("sum(x * 2, axis=0)", {"x": (x.shape, "f32")}, jit="always")
    assert_matches(program({"x": np.ones(x.shape, "float32")}), np.full(x.shape[1], 4, "float32"))
    assert_matches(program({"x": x}), (2 * x).sum(0).astype("float32"))


def test_bfloat16_goes_in_and_out():
    program = tcalc.compile("x / 4", {"x": ((2, 3), "bfloat16")})
    assert program.dtype == BFLOAT16
    assert_matches(program({"x": X.astype(BFLOAT16)}), (X / 4).astype(BFLOAT16))


def test_sparse_inputs_are_left_as_they_are():
    s = scipy.sparse.coo_array(([1.0, 2.0, -4.0], ([1, 1, 0], [0, 0, 1])), shape=(2, 2))
    assert_matches(tcalc.evaluate("abs(s)", {"s": s}).toarray(), [[0.0, 4], [3, 0]])
    assert s.nnz == 3


def test_a_python_number_feeds_a_declared_scalar_that_can_hold_it():
    assert_matches(tcalc.compile("k", {"k": ((), "float32")})({"k": 2.5}), np.float32(2.5))
    with pytest.raises(TypeError, match="int32"):
        tcalc.compile("k", {"k": ((), "int32")})({"k": 2.5})


@pytest.mark.parametrize(
    "inputs, kind, words",
    [
        ({"x": X[0]}, ValueError, r"\(2, 3\).*\(3,\)"),
        ({"x": X.astype(float)}, TypeError, "float32.*float64"),
        ({"y": X}, tcalc.TcalcError, "declared inputs are x"),
        ({"x": X.tolist()}, TypeError, "list"),
        ({"x": np.ma.masked_less(X, 2)}, TypeError, "masked"),
        ({"x": X.astype(str)}, TypeError, "dtype"),
    ],
)
def test_data_must_fit_its_declaration(inputs, kind, words):
    with pytest.raises(kind, match=words) as error:
        tcalc.compile("x", {"x": ((2, 3), "float32")})(inputs)
    assert isinstance(error.value, tcalc.TcalcError)


@pytest.mark.parametrize("source", ["x[x > 0]", "zeros(sum(x))"])
def test_a_shape_that_depends_on_data_cannot_be_compiled(source):
    with pytest.raises(tcalc.TcalcError, match="depends on"):
        tcalc.compile(source, {"x": ((2, 3), "float32")})


@pytest.mark.parametrize("options", [{"engine": "tpu"}, {"jit": "yes"}, {"threads": 0}, {"seed": -1}])
def test_a_wrong_setting_is_named(options):
    with pytest.raises(tcalc.TcalcError, match=next(iter(options))):
        tcalc.evaluate("1", **options)


@pytest.mark.parametrize(
    "declaration", [(3,), ((-1,), "float32"), ((2.5,), "float32"), ((2,), "text"), ((2,), None), "f32"]
)
def test_a_wrong_declaration_shows_the_right_form(declaration):
    with pytest.raises(tcalc.TcalcError, match="declared like"):
        tcalc.compile("x", {"x": declaration})


def test_notes_are_warnings_at_the_caller():
    with pytest.warns(RuntimeWarning, match="does not depend on x") as caught:
        tcalc.evaluate("grad(1, x)", {"x": X})
    assert caught[0].filename == __file__


@pytest.mark.parametrize("holder", [lambda r: r, lambda r: r.T[::2], memoryview, np.lib.stride_tricks.as_strided])
def test_memory_is_reused_only_when_nothing_refers_to_it(holder):
    shape = (1024, 1024)
    double = tcalc.compile("2 * x", {"x": (shape, "float32")}, jit="never")
    result = double({"x": np.ones(shape, "float32")})
    address, held = result.ctypes.data, holder(result)
    del result
    second = double({"x": np.zeros(shape, "float32")})
    assert (np.asarray(held) == 2).all() and second.ctypes.data != address
    del held
    third = double({"x": np.full(shape, 3, "float32")})
    assert third.ctypes.data == address and (third == 6).all() and (second == 0).all()


@pytest.mark.parametrize("inputs", [X, [("x", X)], {1: X}], ids=["array", "pairs", "number"])
def test_inputs_that_are_no_mapping_of_names(inputs):
    program = tcalc.compile("x", {"x": (X.shape, X.dtype)})
    for call in (program, lambda given: tcalc.evaluate("x", given), lambda given: tcalc.compile("x", given)):
        with pytest.raises(tcalc.TcalcError, match="mapping"):
            call(inputs)


def test_numpy_integers_serve_as_seed_and_threads():
    assert tcalc.evaluate("rand()", seed=np.int64(1), threads=np.int64(1)) == tcalc.evaluate("rand()", seed=1)


def test_threads_share_a_program_that_loads_files():
    np.save("a.npy", np.full(40_000, 1.0)), np.savez_compressed("b.npz", b=np.full(40_000, 2.0))
    source = 'sum(load("a.npy") * x) + 10 * sum(load("b.npz") * x) + sum(load("a.npy")[::2])'
    program = tcalc.compile(source, {"x": ((), "float64")}, jit="never")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: float(program({"x": 1.0})), range(1000))) == {860_000}
