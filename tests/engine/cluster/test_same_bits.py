"""Every kind of stage gives the bits of a local run."""

import os
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tcalc import TcalcError
from tcalc.engine import Settings
from tcalc.engine.cluster.connection import connected
from tcalc.engine.cluster.tasks import Blocks
from tcalc.ops.shape import views
from tcalc.storage import spill
from tests.engine import random_programs as programs
from tests.engine import test_loops
from tests.engine.cluster import faults
from tests.engine.cluster.farm import until
from tests.support import assert_matches, evaluate, run


def assert_same_bits(source, settings, inputs):
    with connected(settings, print):
        got = evaluate(source, settings, **inputs)
    want = evaluate(source, settings._replace(cluster=None), **inputs)
    assert [array.tobytes() for array in got] == [array.tobytes() for array in want]


@pytest.mark.parametrize("seed, jit", [(0, "never"), (1, "never"), (2, "never"), (3, "always")])
def test_random_programs_give_the_same_bits(address, seed, jit):
    source, inputs, last = programs.random_program(
        seed, programs.FLOATS[:2], programs.SMOOTH_UNARY, programs.SMOOTH_BINARY
    )
    source += f"\n({', '.join(last)}, grad({last[-1]}, a))"
    assert_same_bits(source, Settings(jit=jit, tile=16, cluster=address), inputs)


@pytest.mark.parametrize("number", range(len(test_loops.PROGRAMS)))
def test_blocks_of_rows(address, maps, number):
    source, _, inputs = test_loops.case(number)
    assert_same_bits(source, Settings(jit="never", tile=20, cluster=address), inputs)
    assert any(isinstance(call.args[1].__self__.work, Blocks) for call in maps.call_args_list)


@pytest.mark.parametrize(
    "source",
    [
        "y = concatenate([x[:, 3:], -x[:, :3]], 1); (y, sum(pad(y, 1)), roll(y, 2, 0))",
        "s = cumsum(x, 1); (s, grad(s, x, x), cumprod(x.T, 1))",
        "w = sliding_window_view(x, 3, axis=1); (max(w, axis=-1), grad(w, x, w))",
        "q, r = qr(reshape(x, (-1, 3, 2))); (q, r, topk(x, 2)[1])",
    ],
)
def test_joins_scans_windows_and_several_results(address, maps, source, monkeypatch):
    monkeypatch.setattr(views, "LEAST_FUSED_JOIN", 0)
    x = np.random.default_rng(0).random((23, 60))
    assert_same_bits(source, Settings(jit="never", tile=40 if "qr" in source else 300, cluster=address), {"x": x})
    assert maps.called


def test_blocks_that_read_and_write_files(address, maps):
    np.save("q.npy", np.random.default_rng(0).random((1501, 64), "float32"))
    words = ["o = softmax(q @ q.T) @ q; (o, grad(o, q, o))", "q=q.npy", "--memory", "16MB", "--jit", "never"]
    run(*words, "-o", "here.npz")
    run(*words, "-o", "there.npz", "--cluster", address)
    assert isinstance(maps.call_args_list[0].args[1].__self__.work, Blocks)
    assert Path("here.npz").read_bytes() == Path("there.npz").read_bytes()


def test_an_error_in_a_block_quotes_its_source(address, maps):
    a = np.tile(np.eye(3), (101, 1, 1))
    a[77] = 0
    settings = Settings(jit="never", tile=20, cluster=address)
    with connected(settings, print), pytest.raises(TcalcError, match=r"(?s)singular.*inv\(a\)"):
        evaluate("inv(a)", settings, a=a)
    assert maps.called


def test_files_with_a_spilled_intermediate(address):
    np.save("x.npy", np.random.default_rng(0).random((1000, 1000)))
    words = ["y = x.T.reshape(-1); (y - mean(y))^2", "x=x.npy", "--grad", "x", "--memory", "6MB", "--jit", "never"]
    run(*words, "-o", "here.npz")
    with mock.patch.object(spill, "spill_store", wraps=spill.spill_store) as spy:
        run(*words, "-o", "there.npz", "--cluster", address)
    assert spy.call_args.args[2] == os.getcwd()
    assert Path("here.npz").read_bytes() == Path("there.npz").read_bytes()
    assert sorted(os.listdir()) == ["here.npz", "there.npz", "x.npy"]


def test_batch_items_with_relative_paths_and_a_bad_file(address, maps):
    os.mkdir("raw")
    for number in range(20):
        np.save(f"raw/{number}.npy", [float(number)])
    Path("raw/7.npy").write_bytes(b"")
    np.save("b.npy", 0.5)
    words = ['y = k*x + load("b.npy"); y[0]', "x=raw/{id}.npy", "k=-", "-o", "y=out/{id}.npy", "--cluster", address]
    done = run(*words, status=2, stdin="2\n")
    assert done.stdout.splitlines()[1:] == [f"{n}\t{2 * n}.5" for n in range(20) if n != 7]
    assert "7.npy: the file is empty" in done.stderr and maps.call_count == 1
    assert_matches(np.load("out/19.npy"), [38.5])
    assert sorted(os.listdir()) == ["b.npy", "out", "raw"]


def test_what_items_print_comes_back_once_and_in_order(address, maps):
    np.savez("k.npz", **{f"k{number}": number / 3 for number in range(4)})
    for program, said in [("print('a'); print(k); k", "a 0 a 0.33 a 0.67 a 1"), ("print('a'); k", "a a a a")]:
        for where in ([], ["--cluster", address]):
            assert run(program, "k=k.npz:{key}", "--precision", "2", *where).stderr.split() == said.split()
    assert maps.call_count == 2


def test_a_worker_is_killed_in_the_middle_of_a_run(farm, small_tiles, signs):
    np.save("x.npy", np.random.default_rng(0).random((400, 1000)))
    words = ["x^y", "x=x.npy", "y=linspace(1, 2, 1000)", "--grad", "y", "--jit", "never"]
    run(*words, "-o", "here.npz")
    farm.client.run(faults.around_write, 1, faults.die, signs)
    run(*words, "-o", "there.npz", "--cluster", farm.address)
    assert until(farm.losses) == [faults.victim(signs)]
    assert Path("here.npz").read_bytes() == Path("there.npz").read_bytes()
    assert sorted(os.listdir()) == ["here.npz", "there.npz", "x.npy"]
