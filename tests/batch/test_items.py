"""Running the items: shared jobs, rows, failures, threads and processes."""

import json
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse

import tcalc.batch.item
from tcalc.batch.forks import forked
from tests.support import BFLOAT16, assert_matches, run


@pytest.fixture
def jobs():
    """Counts how often the program is interpreted."""
    with mock.patch.object(tcalc.batch.item, "Job", wraps=tcalc.batch.item.Job) as spy:
        yield spy


def results(*words, **options):
    lines = map(json.loads, run(*words, "--format", "json", **options).stdout.splitlines())
    return {line["id"]: line["out"]["data"] for line in lines}


def test_rows_in_each_format(folder):
    words = ["sum(x^2)/3", "x=raw/{id}.npy", "--grad", "x", "--precision", 3, "--format"]
    assert run(*words, "plain").stdout.splitlines()[:2] == ["id\tout\tgrad_x", "1\t1.67\t[0.667, 1.33]"]
    assert run(*words, "csv").stdout.splitlines()[:2] == ["id,out,grad_x", '1,1.67,"[0.667, 1.33]"']
    assert run(*words, "pretty").stdout.splitlines()[::3] == [
        "id  out           grad_x",
        "10  167           [6.67, 13.3]",
    ]
    assert json.loads(run("x[0]", "x=raw/{id}.npy", "--format", "json").stdout.splitlines()[2]) == {
        "id": "10",
        "out": {"dtype": "float64", "shape": [], "data": 10},
    }


def test_shapes_for_each_item(folder, save):
    save("raw/2.npy", np.ones((3, 1), np.int8))
    assert run("x.T", "x=raw/{id}.npy", "--shapes").stdout.splitlines()[1:3] == ["1\tfloat64 (2,)", "2\tint8 (1, 3)"]
    assert run("x.shape", "x=raw/{id}.npy").stdout == "id\tout_0\n1\t2\nid\tout_0\tout_1\n2\t3\t1\n10\t2\t\n"
    assert "more than the header" in run("x.shape", "x=raw/{id}.npy", "--format", "csv", status=2).stderr
    run("zeros(x[0])", "x=raw/{id}.npy", "--shapes", status=2)


def test_one_job_serves_each_signature(folder, save, jobs):
    save("raw/3.npy", np.float32([1, 2]))
    save("raw/4.npy", np.array([4, 5], ">f8"))
    assert results("sum(x) * k", "x=raw/{id}.npy", "k=x[0]") == {"1": 3, "2": 12, "3": 3, "4": 36, "10": 300}
    assert jobs.call_count == 2


def test_containers_as_items_share_a_job_and_a_missing_key_costs_one(jobs):
    for number in (1, 2, 4):
        np.savez(f"{number}.npz", a=number, b=[1, 2], unused=np.zeros(number))
    np.savez("3.npz", a=3, c=0)
    assert results('d["a"] * d["b"]', "d={id}.npz", status=2) == {"1": [1, 2], "2": [2, 4], "4": [4, 8]}
    assert jobs.call_count == 3  # one for the three alike, and two tries for the odd one


def test_a_program_sees_the_keys_of_each_item():
    np.savez("1.npz", a=1, b=2)
    np.savez("2.npz", a=1, b=2, c=4)
    np.savez("3.npz", b=2, a=8)
    np.savez("4.npz", b=16, z=32)
    assert results("sum([d[key] for key in d])", "d={id}.npz") == {"1": 3, "2": 7, "3": 10, "4": 48}
    assert results("d.values()[0]", "d={id}.npz") == {"1": 1, "2": 1, "3": 2, "4": 16}
    assert results("len(d) + d.get('c', 0)", "d={id}.npz") == {"1": 2, "2": 7, "3": 2, "4": 2}


def test_numbers_drawn_before_a_seed_differ_by_item(folder):
    assert len(set(results("a = rand(); np.random.seed(0); a", "x=raw/{id}.npy").values())) == 3


def test_a_shape_that_depends_on_data_is_that_of_each_item(folder):
    assert results("ones(x[0]).size", "x=raw/{id}.npy") == {"1": 1, "2": 2, "10": 10}


def test_sparse_items():
    for number in (1, 2):
        scipy.sparse.save_npz(f"{number}.npz", scipy.sparse.coo_array(np.eye(3, k=number)))
    run("s", "s={id}.npz", "-o", "out/{id}.npz")
    assert_matches(scipy.sparse.load_npz("out/2.npz").toarray(), np.eye(3, k=2))


def test_the_program_draws_anew_for_each_item_and_inputs_are_shared(folder):
    words = ["[shared, rand()]", "x=raw/{id}.npy", "shared=rand()", "--seed", 1]
    drawn = results(*words)
    assert [len(set(column)) for column in zip(*drawn.values(), strict=True)] == [1, 3]
    os.remove("raw/1.npy")
    assert results(*words)["10"] == drawn["10"]


def test_the_upstream_gradient_may_be_a_pattern(folder):
    outputs = ["-o", "out/{id}.npy", "-o", "grad_x=grad/{id}.npy"]
    run("k*x", "x=raw/{id}.npy", "k=-", "--grad", "x", "--upstream", "raw/{id}.npy", *outputs, stdin="3\n4\n")
    assert_matches(np.load("grad/10.npy"), [30.0, 80.0])


def test_a_bad_item_costs_only_itself_and_the_batch_resumes(folder, save):
    Path("raw/1.npy").write_bytes(b"")
    save("raw/3.npy", np.ones(3))
    words = ["x + [1, 2]", "x=raw/{id}.npy", "-o", "out/{id}.npy"]
    complaints = run(*words, status=2).stderr
    assert "id=1: raw/1.npy: the file is empty" in complaints and "id=3: cannot broadcast" in complaints
    assert sorted(os.listdir("out")) == ["10.npy", "2.npy"]
    for number in (1, 2, 3):
        save(f"raw/{number}.npy", np.zeros(2))
    assert "skipping 2 of 4" in run(*words, "--skip-existing").stderr
    assert [np.load(f"out/{number}.npy")[0] for number in (1, 2, 3)] == [1, 3, 1]
    assert "skipping 4 of 4" in run(*words, "--skip-existing").stderr


def test_assertions_name_their_items(folder):
    run("x > 0", "x=raw/{id}.npy", "--assert")
    done = run("x < 15", "x=raw/{id}.npy", "--assert", "-o", "out/{id}.npy", status=1)
    assert done.stderr == "assertion failed: id=10: out is false at 1 of its 2 elements\n"
    Path("raw/1.npy").write_bytes(b"")
    run("x < 15", "x=raw/{id}.npy", "--assert", status=2)


def test_a_new_nan_in_a_row_is_traced(folder):
    note = run("sum(sqrt(15 - x))", "x=raw/{id}.npy").stderr
    assert note.startswith("note: id=10: ") and "sqrt" in note and "-5" in note


def test_many_alike_notes_and_errors_are_summed_up(save):
    for number in range(30):
        save(f"{number}.npy", np.ones(2, BFLOAT16))
    notes = run("x", "x={id}.npy").stderr.splitlines()
    assert len(notes) == 4 and "27 more like this" in notes[-1]
    errors = run("x[id + 2]", "x={id}.npy", "--quiet", status=2).stderr
    assert errors.count("out of range") == 1 and "id=10 and 19 more: failed as id=0 did" in errors
    assert run("y", "x={id}.npy", "--quiet", status=2).stderr == "error: unknown name y\n  y\n  ^\n"
    assert run("x +", "x={id}.npy", status=2).stderr.count("error:") == 1


def test_small_items_in_several_processes_keep_their_order(save):
    for number in range(400):
        save(f"raw/{number}.npy", np.full(70_000 if number % 50 == 20 else 2, number))
    for number in (30, 40, 50):
        Path(f"raw/{number}.npy").write_bytes(b"")
    found = results("max(x)", "x=raw/{id}.npy", "-o", "x=out/{id}.npy", "--threads", 3, status=2)
    assert list(found.items()) == [(str(number), number) for number in range(400) if number not in (30, 40, 50)]
    assert len(os.listdir("out")) == 397


@pytest.mark.skipif(sys.platform != "linux", reason="forks are used on Linux only")
def test_the_tasks_of_a_fork_that_dies_are_not_done_twice():
    def work(task):
        if task == 50:
            os.kill(os.getpid(), signal.SIGKILL)
        return task

    own = [None] * 16
    assert list(forked(work, range(96), 2, "lost")) == [*own, *range(16, 32), *own, *["lost"] * 16, *own, *own]


def test_items_in_threads_share_a_large_input_and_give_the_same_bits(save):
    rng = np.random.default_rng(0)
    save("k.npy", k := rng.random((500, 400)))
    for number in range(12):
        save(f"raw/{number}.npy", np.asarray(rng.random((500, 400)), order="CF"[number % 2]))
    one, many = (results("sum(x * k)", "x=raw/{id}.npy", "k=k.npy", "--threads", threads) for threads in (1, 4))
    assert list(one.items()) == list(many.items())
    assert one["11"] == pytest.approx((np.load("raw/11.npy") * k).sum(), rel=1e-13)


def test_an_item_that_needs_more_than_its_share_of_memory_gets_all(folder):
    words = ["sort(x[0] - arange(2e5))[-1]", "x=raw/{id}.npy", "--threads", 2, "--memory"]
    with mock.patch("tcalc.batch.local._LEAST_SHARE", 1):
        assert results(*words, "7MB") == {"1": 1, "2": 2, "10": 10}
    assert "the limit is 2 MB" in run(*words, "2MB", status=2).stderr


def test_threads_change_no_bit_of_items_that_run_beside_each_other():
    np.save("a.npy", np.random.default_rng(0).standard_normal(500))
    for number in range(4):
        Path(f"{number}.csv").write_text(f"{number}.1\n2.3\n0.7\n")
    words = ["sum(sin(x[:, None, None] * a[:, None] * a))", "x={id}.csv", "a=a.npy", "--jit", "always", "--threads"]
    assert run(*words, 1).stdout == run(*words, 2).stdout


def test_an_in_place_batch_cannot_be_resumed(folder):
    assert "cannot tell" in run("x + 1", "x=raw/{id}.npy", "-o", "raw/{id}.npy", "--skip-existing", status=2).stderr


def test_an_item_may_not_replace_what_the_program_loads(folder):
    assert "every item reads" in run('x / load("raw/1.npy")', "x=raw/{id}.npy", "-o", "raw/{id}.npy", status=2).stderr
    assert np.load("raw/1.npy").tolist() == [1, 2]


def test_a_key_that_cannot_name_a_file_costs_one_item():
    entry = {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}
    header = json.dumps({"\ud800": entry, "good": {**entry, "data_offsets": [1, 2]}}).encode()
    Path("m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"\1\2")
    assert "cannot be the name" in run("w", "w=m.safetensors:{key}", "-o", "out/{key}.npy", status=2).stderr
    assert np.load("out/good.npy") == 2
