"""Many keys of one file cost one reading of it, and give what each gives alone."""

from unittest import mock

import numpy as np
import pytest

import tcalc
from tcalc.engine import Settings
from tcalc.errors import FileError, Script
from tcalc.io import Recent, open_tensor
from tcalc.io.formats import safetensors
from tcalc.io.formats.table import cells
from tcalc.session import Session


def test_a_header_is_read_once(tmp_path):
    tcalc.save(path := tmp_path / "w.safetensors", {f"w{n}": np.full(2, n) for n in range(30)})
    with mock.patch.object(safetensors, "read", wraps=safetensors.read) as read:
        total = tcalc.evaluate(f"sum([load({str(path)!r}, f'w{{n}}')[0] for n in range(30)])")
    assert (total, read.call_count) == (435, 1)


TABLES = {
    "plain": "a,b,c,d\n1,2.5,3,4\n5,6,7,8\n",
    "holes and text": "a,b,c,d\n1,,x,4\n5,6,y,\n",
    "long integers": "a,b,c,d\n1,9007199254740993,0.5,4\n5,6,7,8\n",
    "two notations": "a;b;c;d\n1,5;2.5;3;1.000\n5;6;7;2.000\n",
    "one bad cell": "a,b,c,d\n1,2,3,4\n5,6,7,8\n9,1,2x,3\n",
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_a_column_is_the_same_after_others(tmp_path, text):
    def outcome(key, recent):
        try:
            values = open_tensor(str(path), key, lambda _: None, recent).load()
        except FileError as error:
            return str(error)
        return values.dtype, values.tobytes()

    (path := tmp_path / "t.csv").write_text(text)
    recent = Recent()
    assert [outcome(key, recent) for key in "abcde"] == [outcome(key, None) for key in "abcde"]


def test_the_cells_of_a_table_are_parsed_twice_at_most(tmp_path):
    names = [f"c{n}" for n in range(20)]
    np.savetxt(path := tmp_path / "t.csv", np.eye(20), delimiter=",", header=",".join(names), comments="")
    recent = Recent()
    with mock.patch.object(cells, "_cells", wraps=cells._cells) as parse:
        columns = [open_tensor(str(path), name, pytest.fail, recent).load() for name in names]
    assert np.array_equal(columns, np.eye(20)) and parse.call_count == 2


def test_a_file_that_changes_between_runs_is_read_again(tmp_path):
    session, path = Session(Settings(), pytest.fail), tmp_path / "t.csv"
    for number in (1, 22):
        path.write_text(f"a,b\n{number},2\n3,4\n")
        for value in session.read_value(f"{path}:a"), session.value_of(Script(f"load({str(path)!r}, 'a')")):
            assert session.force(value)[0] == number
