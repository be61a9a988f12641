"""Against the real CuPy and NVRTC, which need no GPU for this. pytest runs this file only when it is named."""

import faulthandler
import inspect
import itertools
import os
import re
import subprocess
import sys
import types
from operator import attrgetter
from pathlib import Path

import cupy as real_cupy
import cupyx
import cupyx.scipy.special
import numpy as np
import pytest

from scripts.benchmarks.peers.gpu_workloads import WORKLOADS
from tcalc.dtypes import DTYPES
from tcalc.engine.gpu import device
from tcalc.engine.gpu.cuda.fused import add_fused
from tcalc.engine.gpu.launches import Launches
from tcalc.engine.plan.region import Input, Instruction, Output, Region
from tcalc.engine.plan.terms import LOAD
from tcalc.graph.kinds import Reduction
from tcalc.graph.node import OPS
from tcalc.ops.pointwise.elementwise import CONVERT, Elementwise
from tcalc.ops.registry import FUNCTIONS
from tcalc.storage import Layout
from tests.engine.gpu import double, test_calls, test_checking, test_on_device, test_stages
from tests.engine.gpu.double import arrays, cuda, kernels
from tests.engine.gpu.listing import launches_for
from tests.ops import test_table
from tests.support import COMMAND, CUPY, evaluate

REAL = [dtype for dtype in DTYPES.values() if dtype.kind != "c"]
FUNCTIONS.load_all()
real_cupy.cuda.nvrtc.getVersion()  # Loading NVRTC imports from CuPy, which the double stands in for at times.
FOLDS = [op for op in OPS.values() if isinstance(op, Reduction)]


def assert_compiles(source):
    """NVRTC's optimiser can take exponential time, and cannot be interrupted. That ends this process."""
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    try:
        assert device.compile_cubin(real_cupy.cuda.nvrtc, source, 90)[0].startswith(b"\x7fELF")
    finally:
        faulthandler.cancel_dump_traceback_later()


def compiled(region):
    accesses = (*region.inputs, *region.outputs)
    launches = Launches(None, [0] * len(accesses))
    add_fused(launches, region, [launches.given(at, each.dtype, each.layout) for at, each in enumerate(accesses)])
    for step in launches.steps:
        assert_compiles(step.function)
    return launches.steps[0].function


def ptx(source, architecture=90):
    nvrtc = real_cupy.cuda.nvrtc
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    nvrtc.compileProgram(program, (f"--gpu-architecture=compute_{architecture}", *device._OPTIONS))
    return nvrtc.getPTX(program).decode()


def region_of(dtypes, steps, layout, outputs=None, whole_rows=False):
    """By default every step is an output."""
    loads = [Instruction(LOAD, (), dtype, {"input": at}) for at, dtype in enumerate(dtypes)]
    flat = Layout.contiguous(layout.shape)
    outputs = outputs or [Output(step.dtype, flat, at) for at, step in enumerate(steps, len(loads))]
    inputs = tuple(Input(dtype, layout) for dtype in dtypes)
    return Region(layout.shape, inputs, (*loads, *steps), tuple(outputs), whole_rows)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_every_op_and_cast_compiles(dtype):
    steps = [Instruction(CONVERT, (0,), target, {}) for target in DTYPES.values()]
    for op in OPS.values():
        if isinstance(op, Elementwise) and dtype.kind in op.c and not dtype.is_half:
            args = tuple(1 if name == "condition" else 0 for name in op.operands)
            steps.append(Instruction(op, args, op.result(dtype) if op.result else dtype, {}))
    compiled(region_of([dtype, DTYPES["bool"]], steps, Layout.contiguous((64,))))


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
@pytest.mark.parametrize(
    "layout",
    [Layout((99,), (1,)), Layout((9, 32), (64, 1)), Layout((9, 32), (1, 0)), Layout((3, 9, 5), (1, -3, 54))],
    ids=["flat", "rows", "column", "strided"],
)
def test_every_layout_compiles(dtype, layout):
    compiled(region_of([dtype], [Instruction(CONVERT, (0,), dtype, {})], layout))


@pytest.mark.parametrize("dtype", [dtype for dtype in REAL if not dtype.is_half], ids=str)
@pytest.mark.parametrize("whole_rows", [False, True])
def test_every_reduction_compiles(dtype, whole_rows):
    shape, outputs = (3, 500, 64), []
    for fold, kept in zip(itertools.cycle(FOLDS), list(itertools.product((False, True), repeat=3))[:-1]):
        layout = Layout.contiguous(tuple(n if keep else 1 for n, keep in zip(shape, kept, strict=True)))
        outputs.append(Output(fold.accumulator(dtype), layout.broadcast(shape), 0, fold))
    steps = [Instruction(fold, (0,), fold.accumulator(dtype), {"axes": (-1,)}) for fold in FOLDS if whole_rows]
    per_row = Layout.contiguous((3, 500, 1)).broadcast(shape)
    outputs += [Output(step.dtype, per_row, at) for at, step in enumerate(steps, 1)]
    assert "atom" not in ptx(compiled(region_of([dtype], steps, Layout.contiguous(shape), outputs, whole_rows)))


@pytest.fixture
def sources(monkeypatch):
    """The CUDA of whatever runs on the double."""
    found, load = set(), device.Gpu.load
    monkeypatch.setattr(device.Gpu, "load", lambda gpu, *texts: (found.update(texts), load(gpu, *texts))[1])
    monkeypatch.setattr("tcalc.diagnose.scan.WORTH_A_DEVICE", 2)
    with double.installed(double.make_modules()):
        yield found


def test_arithmetic_moves_16_bytes_keeps_subnormals_and_is_not_fused(sources):
    x = np.ones(64, np.float32)
    evaluate("2*x*x + 3*x*y - y", CUPY, x=x, y=x + 1)
    code = ptx(max(sources, key=len))
    assert len(re.findall(r"ld\.global\.nc\.v4", code)) == 2 and len(re.findall(r"st\.global\.cs\.v4", code)) == 1
    assert not re.search(r"\.ftz|fma|\.local", code) and "mul.rn.f32" in code


def test_whole_programs_compile(sources):
    x = np.ones((140, 3, 8), np.float32)
    evaluate(" + ".join(f"x[{index}, :, ::2]" for index in range(140)), CUPY, x=x)
    evaluate("y = softmax(x * w) ^ x; (y, grad(y, x), grad(y, w))", CUPY, x=x, w=x[0, 0])
    evaluate("gelu(bfloat16(x)) * float16(x) + float16(x)", CUPY, x=x)
    evaluate("unravel_index(i, (3, 4, 5, 6))", CUPY, i=np.arange(64))  # many divisions by constants
    for source in sources:
        assert_compiles(source)


# Their rows are misaligned or tiny, they go through shared memory, or they are no fused kernels.
WITHOUT_WIDE_LOADS = ("short rows", "sort rows", "transpose", "permute", "stencil", "convolution")


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_races_kernels_spill_nothing_and_load_16_bytes(name, architecture):
    with double.installed():
        launches = [launch for launch in launches_for(WORKLOADS[name]) if launch.source]
    sources = dict.fromkeys(launch.source for launch in launches)
    for source in sources:
        _, report = device.compile_cubin(real_cupy.cuda.nvrtc, source, architecture)
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}
    wide = ("ld.global.nc.v4" in ptx(source, architecture) for source in sources)
    assert any(wide) or not launches or name in WITHOUT_WIDE_LOADS


def test_the_oldest_gpus_convert_half_types_without_an_instruction_for_it(sources):
    evaluate("bfloat16(x) * float16(x)", CUPY, x=np.ones(64, np.float32))
    assert all("bf16x2" not in ptx(source, 75) for source in sources)
    assert any("bf16x2" in ptx(source, 80) for source in sources)


def signature_of(function):
    try:
        return inspect.signature(function)
    except ValueError:
        # Cython writes it, with C types, as the first line of the docstring.
        text = re.search(r"\((.*)\)", function.__doc__.splitlines()[0])[1]
        parameters = [re.sub(r"^\w+ (?=\w)|: [^=]*", "", part.strip()) for part in text.split(",")]
        return inspect.signature(eval(f"lambda {', '.join(re.sub('=.*', '=0', part) for part in parameters)}: 0"))


def assert_takes(function, count, keywords, dtypes=()):
    if not isinstance(function, real_cupy.ufunc):
        signature_of(function).bind(*range(count), **dict.fromkeys(keywords))
        return
    assert count == function.nin and set(keywords) <= {"out", "dtype"}, function
    if any(dtype.kind == "c" for dtype in dtypes):
        assert any("D" in loop.partition("->")[0] for loop in function.types), f"{function} takes no complex numbers"


def exercise(cupy):
    """Every function with its gradients, every kind of stage, and the reports."""
    for row in test_table.ROWS:
        test_table.test_row(row, CUPY)
    for name, tile in itertools.product(test_stages.PROGRAMS, (None, 100)):
        test_stages.test_stage(cupy, name, tile)
    for dtype in (bool, np.int64, np.float32, np.float64):
        test_calls.test_sorts((2, 4097), dtype)
    for name in test_checking.CASES:
        test_checking.test_check(cupy, name)
    for dtype in (bool, np.uint64, np.float32, np.complex64):
        test_on_device.test_diff_gives_the_report_of_the_host(dtype)


def covering(sources):
    """Few of the kernels that between them have every line of all, but for its numbers."""
    seen = set()
    for source in sorted(sources, key=lambda source: (-len(source), source)):
        if lines := set(re.sub(r"\b(v|in|out|fold|row|i|n)?\d+(?=\b|_)", r"\1", source).splitlines()) - seen:
            seen |= lines
            yield source


def test_all_that_runs_on_the_double_compiles_and_calls_only_what_cupy_has(sources, monkeypatch):
    """With those arguments, and for a ufunc with a loop for complex numbers where it gets some."""
    calls, modules = set(), double.make_modules()

    def recorded(path, function):
        def call(*args, **keywords):
            dtypes = frozenset(arg.dtype for arg in args if isinstance(arg, arrays.ndarray))
            calls.add((path, len(args), frozenset(keywords), dtypes))
            return function(*args, **keywords)

        vars(call).update(getattr(function, "__dict__", {}))
        return call

    class Recorder:
        def __init__(self, path, module):
            self._path, self._module = path, module

        def __getattr__(self, name):
            found, path = getattr(self._module, name), f"{self._path}.{name}"
            if isinstance(found, types.ModuleType):
                return Recorder(path, found)
            return recorded(path, found) if inspect.isfunction(found) else found

    method = arrays.ndarray.__getattr__

    def recorded_method(array, name):
        if name in arrays.ATTRIBUTES:
            return method(array, name)
        record = recorded(f"cupy.ndarray.{name}", lambda array, *args, **named: method(array, name)(*args, **named))
        return types.MethodType(record, array)

    monkeypatch.setattr(arrays.ndarray, "__getattr__", recorded_method)
    with double.installed({name: Recorder(name, module) for name, module in modules.items()}) as cupy:
        exercise(cupy)
    real = types.SimpleNamespace(cupy=real_cupy, cupyx=cupyx)
    assert {"cupy.linalg.svd", "cupy.fft.fft", "cupy.cuda.nvrtc.getVersion"} <= {path for path, *_ in calls}
    for path, *arguments in calls:
        if not path.startswith(
            ("cupyx.scipy.linalg", "cupy.cuda.cublas", "cupy.cuda.MemoryPointer")
        ):  # the first two need cuBLAS, which these wheels lack
            assert_takes(attrgetter(path)(real), *arguments)
    for source in covering(sources):
        assert_compiles(source)


@pytest.mark.parametrize(
    ("stand_in", "real"),
    [
        (cuda.Stream.__init__, "cuda.Stream.__init__"),
        (cuda.Event.record, "cuda.Event.record"),
        (cuda.Event.synchronize, "cuda.Event.synchronize"),
        (cuda.Stream.synchronize, "cuda.Stream.synchronize"),
        (cuda.MemoryPointer.copy_from_host_async, "cuda.MemoryPointer.copy_from_host_async"),
        (cuda.MemoryPointer.copy_to_host_async, "cuda.MemoryPointer.copy_to_host_async"),
        (kernels.Module.load, "cuda.Module.load"),
        (kernels.Module.get_function, "cuda.Module.get_function"),
        (arrays.ndarray.get, "ndarray.get"),
        *((getattr(kernels, name), f"cuda.nvrtc.{name}") for name in kernels.NVRTC[1:]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_doubles_own_functions_are_cupys(stand_in, real):
    names = list(inspect.signature(stand_in).parameters)
    keywords = [name for name in names if name != "self"]
    assert_takes(attrgetter(real)(real_cupy), len(names) - len(keywords), keywords)


def test_the_doubles_other_names_are_cupys():
    cupy = double.make_modules()["cupy"]
    for ours, theirs in ((cupy.cuda, real_cupy.cuda), (cupy.cuda.runtime, real_cupy.cuda.runtime)):
        assert [name for name in vars(ours) if name != "cublas" and not hasattr(theirs, name)] == []
    assert all(hasattr(real_cupy.get_default_memory_pool(), name) for name in vars(cupy.get_default_memory_pool()))
    assert all(hasattr(real_cupy.ndarray, name) for name in [*arrays.ATTRIBUTES, "data"])
    assert all(hasattr(real_cupy.cuda.Device, name) for name in ("compute_capability", "__enter__"))
    assert hasattr(real_cupy.cuda.MemoryPointer, "__add__") and hasattr(real_cupy.cuda.Stream, "__enter__")


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (lambda: real_cupy.cuda.memory.OutOfMemoryError(1, 2), "the GPU ran out of memory"),
        (lambda: real_cupy.cuda.runtime.CUDARuntimeError(2), "the GPU ran out of memory"),
        (lambda: real_cupy.cuda.runtime.CUDARuntimeError(700), "CUDA failed: cudaErrorIllegalAddress"),
    ],
)
def test_real_errors_are_explained(error, words):
    with pytest.raises(device.TcalcError, match=words), device.explained():
        raise error()


def test_without_a_device_the_command_says_why():
    has_driver = real_cupy.cuda.runtime.driverGetVersion()
    paths = [str(Path(__file__).parents[3]), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run([*COMMAND, "1 + 1", "--engine", "cupy"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert ("the driver shows no GPU" if has_driver else "no NVIDIA driver was found") in done.stderr
