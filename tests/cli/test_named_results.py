import gzip
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tcalc
from tests.support import run


def test_a_dict_names_what_is_printed_and_written():
    program = '{"low": min(x), 3: x, "type": {"of": max(x)}}'
    assert run(program, "x=[1, 2]").stdout == "low = 1\n3 = [1, 2]\ntype.of = 2\n"
    run(program, "x=[1, 2]", "-o", "r.npz")
    assert list(np.load("r.npz")) == ["low", "3", "type.of"]
    assert run(program, "x=[1, 2]", "-o", "low=low.npy").stdout == "3 = [1, 2]\ntype.of = 2\n"


@pytest.mark.parametrize("form", ["plain", "pretty", "csv", "json"])
def test_a_key_stays_text(form):
    printed = run('{"=A1\x1b[2J": 1}', "--format", form).stdout
    assert "\x1b" not in printed and (form != "csv" or printed.startswith("'=A1"))


def test_vectors_go_into_a_table_as_columns():
    run('{"t": int64([1, 2^60 + 1]), "=a b": [0.5, 2]}', "-o", "t.csv")
    assert Path("t.csv").read_text() == "t,'=a b\n1,0.5\n1152921504606846977,2.0\n"
    assert "header, which names" in run('{"a": t["t"], "b": t["t"]}', "t=t.csv", "-o", "t.csv", status=2).stderr


@pytest.mark.parametrize(
    "words, cause",
    [
        (['{"a.b": 1, "a": {"b": 2}}'], "two results would have the name 'a.b'"),
        (['{"a": 1, "b": 2}', "-o", "r.npy"], "-o a=PATH"),
        (['{"a": [1, 2], "b": 2}', "-o", "r.csv"], "columns are vectors of one length"),
        (["{}"], "holds no tensors"),
        (['{"a": x}', "x=1", "--grad", "x"], "gradients need one result"),
    ],
)
def test_refusals(words, cause):
    assert cause in run(*words, status=2).stderr


def test_the_rows_of_a_batch_go_to_a_table_whole_or_not_at_all():
    for number in (1, 2):
        np.save(f"{number}.npy", np.array([number, 5]))
    words = ['{"low": min(x), "total": sum(x)}', "x={n}.npy", "-o"]
    assert run(*words, "rows.csv").stdout == run(*words, "rows.tsv.gz").stdout == ""
    assert Path("rows.csv").read_text() == (rows := "n,low,total\n1,1,6\n2,2,7\n")
    assert gzip.decompress(Path("rows.tsv.gz").read_bytes()).decode() == rows.replace(",", "\t")
    assert "a second run" in run("sum(x)", "x=*.csv", "-o", "all.csv", status=2).stderr
    assert "is an input" in run("sum(x) + sum(k)", "x={n}.npy", "k=rows.csv", "-o", "rows.csv", status=2).stderr
    Path("3.npy").touch()
    assert "not written, since it would have gaps" in run(*words, "rows.csv", status=2).stderr
    assert Path("rows.csv").read_text() == rows and not list(Path().glob(".tcalc*"))


def test_each_container_of_a_batch_passes_on_its_own_tensors_and_metadata():
    for n in (1, 2):
        safetensors.numpy.save_file({"w": np.full(1, n), "b": np.full(1, n)}, f"{n}.safetensors", {"run": str(n)})
    run('m["b"] *= 10; m', "m={n}.safetensors", "-o", "new/{n}.safetensors")
    assert {key: x.item() for key, x in tcalc.load("new/2.safetensors").items()} == {"w": 2, "b": 20}
    assert safetensors.safe_open("new/2.safetensors", "np").metadata() == {"run": "2"}


def test_an_assertion_stands_for_its_mask():
    assert run("arange(5) < 3", "--assert", status=1).stdout == ""
    assert run("arange(2) < 1", "--assert", "--format", "plain", status=1).stdout == "[True, False]\n"
    assert run("1 < 3", "--assert").stdout == "True\n"
