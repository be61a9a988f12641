import json
from pathlib import Path

import numpy as np
import pytest

import tcalc
from tcalc.io.formats.json import documents
from tests.io.writers import assert_same, refusal, write_shards
from tests.support import run

VALUES = [
    "[[1.5, 2], [3, 4]]",
    "reshape(arange(8), (2, 1, 4)) / 7",
    "True",
    "[True, False]",
    "1 - 2j",
    "[1e-7 - 2.5j, complex(inf, -0.0), complex(nan, -inf), complex(-0.0, 1e20)]",
    "[nan, inf, -inf, -0.0, 1e-300]",
    "zeros((2, 0, 3))",
    "int64([9007199254740993, -1])",
    "uint64([2^64 - 1, 1])",
    "sparse([[0, 1], [1, 0]], [1.5, 2], (2, 2))",
    "sparse(zeros((2, 2)))",
    '{"a": 1, "b = c": [1, nan], "d": 1j}',
]


@pytest.mark.parametrize("form", ["plain", "json"])
@pytest.mark.parametrize("source", VALUES)
def test_what_is_printed_reads_back(source, form):
    printed = run(source, "--format", form, "--quiet").stdout
    assert run("x", "x=-", "--format", form, stdin=printed).stdout == printed
    Path("saved.txt").write_text(printed)
    assert run("x", "x=saved.txt", "--format", form).stdout == printed


@pytest.mark.parametrize("source", ["bfloat16([0.1, 3])", "float32(1/3)", "uint8([[255]])", "complex64([0.1j])"])
def test_json_keeps_the_dtype(source):
    Path("x.json").write_text(run(source, "--format", "json").stdout)
    assert_same(tcalc.load("x.json:out"), tcalc.evaluate(source))


def test_the_rows_of_a_batch_are_columns():
    for number in (1, 2):
        np.save(f"{number}.npy", np.array([number, 0], "int16"))
    Path("rows.jsonl").write_text(run('{"x": x, "top": max(x)}', "x={n}.npy", "--format", "json").stdout)
    assert_same(tcalc.load("rows.jsonl:x"), np.array([[1, 0], [2, 0]], "int16"))
    assert_same(tcalc.load("rows.jsonl:n"), np.array([1.0, 2.0]))


def test_numbers_and_gaps_in_quotes_are_read_as_in_a_table():
    Path("a.json").write_text('{"a": ["n/a", "1.5", 2], "typo": ["l", 2], "names": ["x", ""], "blank": ""}')
    assert run("x", "x=a.json:a").stdout == "[nan, 1.5, 2]\n"
    assert tcalc.load("a.json").keys() == {"a", "typo"} and "'l', and not a number" in refusal("a.json:typo")


def test_objects_nest_and_arrays_of_them_are_columns():
    log = [{"step": 1, "loss": 0.5}, {"step": 2, "eval": {"loss": 3}}]
    Path("a.json").write_text(
        json.dumps({"name": "run", "best": None, "cfg": {"lr": 0.1}, "log": log, "odd": [[1], 2]})
    )
    assert tcalc.load("a.json").keys() == {"cfg.lr", "log.step", "log.loss", "log.eval.loss", "odd"}
    done = run("x", "x=a.json:log.loss")
    assert done.stdout == "[0.5, nan]\n" and "1 null or missing value read as NaN, first the item [1]" in done.stderr
    assert "ragged" in refusal("a.json:odd")


AS_SAVED = [
    lambda text: b"\xef\xbb\xbf" + text.encode(),
    lambda text: text.encode("utf-16"),
    lambda text: text.replace("\n", "\r\n").encode(),
    lambda text: f"// made by hand\n# in 2024\n{text}".encode(),
    lambda text: f"```json\n{text}\n```\n".encode(),
]


@pytest.mark.parametrize("saved", AS_SAVED)
def test_json_as_people_save_it(saved):
    Path("a.json").write_bytes(data := saved(json.dumps({"w": [[1, 2]], "url": "http://a#b"}, indent=1)))
    assert run("x", "x=a.json:w").stdout == run("x", "x=-:w", stdin=data).stdout == "[[1, 2]]\n"
    write_shards("model", {"w": np.ones(2), "b": np.ones(1)})
    index = Path("model/model.safetensors.index.json")
    index.write_bytes(saved(index.read_text()))
    assert run("x", f"x={index}:w").stdout == run("x", "x=model:w").stdout == "[1, 1]\n"


@pytest.mark.parametrize(
    "text, cause",
    [
        ("[[1, 2], [3]]", "the item [0] has the length 2, and the item [1] has the length 1"),
        ("[[1, 2], 3]", "the item [1] is no array"),
        ('[[1, 2], [3, "4,5"]]', "the item [1, 1] is '4,5', and not a number"),
        ("[1, true]", "the item [1] is True"),
        ('[1, {"a": 2}]', "the item [1] is an object"),
        ("[" * 40 + "]" * 40, "more than 32 deep"),
        ("[" * 100_000, "more than 64 deep"),
        ('{"a":' * 100 + "1" + "}" * 100, "more than 64 deep"),
        ('{"a": 1, "a": 2}', "the key 'a' twice"),
        ('{"a": {"b": 1}, "a.b": 2}', "two values would have the key 'a.b'"),
        ("[1, 2", "ends too early"),
        ("[1,\n2,\n]", "a comma comes before the closing bracket"),
        ("[1] /* why */", "a comment needs a line of its own"),
        ("[007]", "not valid JSON"),
        ("1-2", "not valid JSON"),
        ("[9007199254740993, 0.5]", "float64 would round"),
        ("[Infinity, 1e400]", "the item [1] is 1e400, which float64 cannot hold"),
        ("[null, -1.8E+308]", "the item [1] is -1.8E+308, which float64 cannot hold"),
        (f"[{'9' * 250}.5e60]", "float64 cannot hold"),
        ('["inf", "1e400"]', "the item [1] is 1e400, which float64 cannot hold"),
        ("[inf+1e400j]", "float64 cannot hold"),
        ('{"dtype": "float32", "shape": [], "data": 1e400}', "float64 cannot hold"),
        (f"[{'9' * 5000}]", "thousands of digits"),
        ('{"dtype": "uint8", "shape": [1], "data": [256]}', "uint8 cannot hold"),
        ('{"dtype": "int8", "shape": [1], "data": [0.5]}', "int8 cannot hold"),
        ('{"dtype": "float16", "shape": [1], "data": [1e9]}', "float16 cannot hold"),
        ('{"dtype": "int8", "shape": [3], "data": [1]}', "its data has the shape (1,)"),
        ('{"dtype": "int8", "shape": [2], "indices": [[2]], "values": [1]}', "index [2] is outside"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_json_names_the_cause(text, cause):
    Path("a.json").write_text(text)
    assert cause in refusal("a.json")


def test_a_number_that_is_too_large_costs_only_its_key():
    Path("a.json").write_text('{"a": 1e400, "b": [1.7e308, -Infinity, "inf", 1e-400]}')
    assert_same(tcalc.load("a.json:b"), np.array([1.7e308, -np.inf, np.inf, 0]))
    assert "this is 1e400" in refusal("a.json:a")


def test_the_size_has_a_limit(monkeypatch):
    monkeypatch.setattr(documents, "LARGEST", 5)
    Path("a.json").write_text("[1, 2]")
    assert "the limit for JSON and printed text is 5 bytes" in refusal("a.json")


@pytest.mark.parametrize("title", ["[Data]", "[7],results", "seed = 3", '{"run": 7}', "[s],[m]"])
def test_a_table_under_such_a_title_is_still_a_table(title):
    assert run("x", "x=-", stdin=f"{title}\n1.5,2\n3,4\n").stdout == "[[1.5, 2], [3, 4]]\n"


def test_the_settings_in_a_folder_are_no_tensors():
    Path("config.json").write_text('{"layers": 2}')
    np.save("x.npy", np.ones(2))
    assert [row["name"] for row in run("show", ".", "--format", "json").json["tensors"]] == ["x.npy"]
