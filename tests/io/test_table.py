"""Tables as people save them."""

import numpy as np
import pytest

from tcalc.dtypes import DTYPES, convert, numeric
from tcalc.errors import FileError
from tcalc.io import Outputs, keys_of, open_tensor

A = [[1.5, 2.25, -3.0], [4.0, 5.5, 6.75]]
ROWS = "1.5,2.25,-3\n4,5.5,6.75\n"
GERMAN = ROWS.replace(",", ";").replace(".", ",")
NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read(content, key=None, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        notes = []
        return open_tensor(str(tmp_path / name), key, notes.append).load(), " ".join(notes)

    return read


SAME = {
    "plain": ROWS,
    "no last newline": ROWS.strip(),
    "title and header": f"Run 7\n\na,b,c\n{ROWS}\n\n",
    "markdown fence": f"```csv\n{ROWS}```\n",
    "title alone": f"Run 7\n{ROWS}",
    "settings above": f"seed,3\nlr,0.1,fixed\n\na,b,c\n{ROWS}",
    "padded title": f"Run 7,,\n,,\na,b,c\n{ROWS}",
    "header over two lines": f'"a\n1",b,c\n{ROWS}',
    "bom and crlf": ROWS.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": ROWS.replace("\n", "\r"),
    "cr cr lf": ROWS.replace("\n", "\r\r\n"),
    "utf-16": ROWS.replace(",", "\t").encode("utf-16"),
    "windows header": f"T °C,µm,é\n{ROWS}".encode("cp1252"),
    "decimal commas": GERMAN,
    "excel's sep line": f"sep=;\na;b;c\n{GERMAN}",
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "quoted decimal commas": '"1,5","2,25",-3\n4,"5,5","6,75"\n',
    "bars": ROWS.replace(",", " | "),
    "comma and space": ROWS.replace(",", ", "),
    "savetxt": "# a b c\n1.5e+00  2.25e+00 -3e+00\n4e+00    5.5e+00  6.75e+00\n# done\n",
    "fortran": " 0.15D+01 0.225D+01 -0.3D+01\n 4. 5.5 6.75\n",
    "title over spaces": "Run 7 of 9 today\n" + ROWS.replace(",", " "),
    "quoted, trailing comma": '"1.5","2.25","-3",\n"4","5.5","6.75",\n',
    "header with trailing comma": "a,b,c,\n" + ROWS.replace("\n", ",\n"),
    "blank line between": ROWS.replace("\n", "\n\n"),
    "minus sign": ROWS.replace("-", "−"),
    "pandas": ",0,1,2\n0,1.5,2.25,-3\n1,4,5.5,6.75\n",
    "pandas with labels": ",a,b,c\nx,1.5,2.25,-3\ny,4,5.5,6.75\n",
    "pandas with years": ",2021,2022,2023\nx,1.5,2.25,-3\ny,4,5.5,6.75\n",
    "pandas printed": "     a     b     c\n0  1.5  2.25 -3.00\n1  4.0  5.50  6.75\n",
    "R's csv": '"","V1","V2","V3"\n"1",1.5,2.25,-3\n"2",4,5.5,6.75\n',
    "R's table": '"V1" "V2" "V3"\n"1" 1.5 2.25 -3\n"2" 4 5.5 6.75\n',
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_reads_the_same_without_a_note(read, form):
    values, notes = read(SAME[form])
    assert (values.tolist(), values.dtype, notes) == (A, np.float64, "")


@pytest.mark.parametrize(
    "text, key, want, note",
    [
        ("1\n2\n3\n", None, [1, 2, 3], ""),
        ("7", None, [7], ""),
        ("1,2,3\n", None, [[1, 2, 3]], ""),
        ("1,2\n3,4\n", None, [[1, 2], [3, 4]], ""),
        ("100 200\n300 400\n", None, [[100, 200], [300, 400]], ""),
        ("1,5 200,5\n", None, [[1.5, 200.5]], ""),
        ("nan,inf\n-inf,1\n", None, [[NAN, np.inf], [-np.inf, 1]], ""),
        ("train loss\n1\n2\n", "train loss", [1, 2], ""),
        ("# step loss\n1 0.5\n2 0.25\n", "loss", [0.5, 0.25], ""),
        ("#,loss\n#1,0.5\n#2,0.25\n", "loss", [0.5, 0.25], ""),
        ("when,loss\nJan 5 2024,0.5\nJan 6 2024,0.25\n", "loss", [0.5, 0.25], ""),
        ("layer,2023,2024\na,1,2\nb,3,4\n", "2024", [2, 4], ""),
        (",0,1\n0,5,6\n1,7,8\n", "1", [6, 8], ""),
        ('"1,234.5",2\n"1,000",3\n', None, [[1234.5, 2], [1000, 3]], ""),
        ("1.234,5;2\n1.000;3\n", None, [[1234.5, 2], [1000, 3]], ""),
        ("1 234,5;2\n1\xa0000;3\n", None, [[1234.5, 2], [1000, 3]], ""),
        ("n;loss\n1.000;0,5\n2.000;0,25\n", "n", [1000, 2000], ""),
        ("1;2\n" * 400 + "1,5;2\n", None, [[1, 2]] * 400 + [[1.5, 2]], ""),
        ("1,500;2,250\n", None, [[1.5, 2.25]], "decimal marks"),
        ("loss\n0,5\n0,25\n", None, [0.5, 0.25], "as one number"),
        ("0,5\n0,05\n", None, [0.5, 0.05], "as one number"),
        ("Run 7\n1,2\n3,4\n", None, [[1, 2], [3, 4]], "two columns"),
        ("a,b\n1,5,2,5\n", None, [[1, 5, 2, 5]], "title"),
        ("a,b\nm,s\n1,2\n", "b", [2], "line 2"),
        ("1,2\n,\n,\n", None, [[1, 2]], "after line 1"),
        ("loss\nabout 1\n2\n", None, [2], "line 2"),
        ("a,b\n-,-\n1,2\n", None, [[1, 2]], "line 2"),
        ("a,b\nNone,None\n1,2\n", None, [[NAN, NAN], [1, 2]], "line 2"),
        ("loss\n1,234.5\n2,345.5\n", None, [1234.5, 2345.5], "as one number"),
        ("1,,3\n4,5,\n", None, [[1, NAN, 3], [4, 5, NAN]], "2 empty"),
        (",2,3\n4,5,6\n", None, [[NAN, 2, 3], [4, 5, 6]], "line 1, column 1"),
        ("1\t\t3\n4\t5\t6\n", None, [[1, NAN, 3], [4, 5, 6]], "line 1, column 2"),
        ("a,b\n1,\n2,\n", None, [[1, NAN], [2, NAN]], "NaN"),
        ("a,b\n,\n1,2\n", None, [[NAN, NAN], [1, 2]], "NaN"),
        ("#N/A,2\n3,NA\n", None, [[NAN, 2], [3, NAN]], "NaN"),
        ("1\n\n3\n\n", None, [1, NAN, 3], "line 2"),
        ('a\n""\n3\n', None, [NAN, 3], "line 2"),
        ("run,loss\nfirst,\nsecond,2\n", "loss", [NAN, 2], "line 2"),
        ("-nan(ind)\n1.5\n", None, [NAN, 1.5], ""),
        ("∞,-∞\nNaNQ,nan(0x7f)\n-1.#IND00,1.#INF\n", None, [[np.inf, -np.inf], [NAN, NAN], [NAN, np.inf]], ""),
        ("1.5E+00 -.5+101\n2.71-118 1\n", None, [[1.5, -0.5e101], [2.71e-118, 1]], ""),
        ("1.5\n2.5-120\n", None, [1.5, 2.5e-120], "Fortran"),
        ("%\n1\n", None, [1], "line 1"),
        ("STEP,LOSS\n1,2\n", "loss", [2], ""),
        ("Loss,loss\n1,2\n", "loss", [2], ""),
        ("Model,Q7\nLength,3\n\nTIME,CH1\n-1,0.25\n", None, [[-1, 0.25]], ""),
        ("Model,Q7\nLength,3\nTIME,CH1\n12:00,0.25\n", "ch1", [0.25], ""),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_values_and_the_note_about_each_guess(read, text, key, want, note):
    values, notes = read(text, key)
    np.testing.assert_array_equal(values, np.array(want, float), strict=True)
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    "text, key, words",
    [
        ("1.5,2.2S,-3\n" + ROWS, None, "line 1, column 2: '2.2S'"),
        (f"a,b,c\n{ROWS}1,x,3\n", None, "line 4, column 2: 'x'"),
        ("1.5x\n2\n3\n", None, "'1.5x'"),
        ("1.5.2 3\n1 2 3\n4 5 6\n", None, "line 1 has 2 cells"),
        ("1,2\n" + ROWS, None, "line 1 has 2 cells"),
        (ROWS + "1,2,3,4\n", None, "line 3 has 4 cells"),
        (ROWS + "#DIV/0!,1,2\n", None, "#DIV/0!"),
        (ROWS + "(3.5),1,2\n", None, "(3.5)"),
        (ROWS + "2024_01,1,2\n", None, "2024_01"),
        (f"a,b,c\n{ROWS}a,b,c\n{ROWS}", None, "line 4"),
        ("run,loss\nx,1\nrun,loss\ny,2\n", "loss", "line 3"),
        ("run,loss\nx,about 1\ny,2\n", "loss", "line 2, column 2"),
        ("loss\nabout 1\n2\n", "loss", "line 2"),
        ("loss\n#DIV/0!\n2\n", None, "line 2"),
        ("run,loss\n1,1\ny,2\n", None, "t.csv:loss"),
        ('loss,why\n1,"open\n2,b\n', "loss", "quote"),
        ('"1,234",5\n"2,345",6\n', None, "ambiguous"),
        ("1,5;2.5\n3,5;4\n", None, "mixes"),
        ("step,loss\n1,2\n", "los", "did you mean loss"),
        ("0,1\n0.5,1.5\n", None, "data or the header"),
        ("run,n\na,1\nb,2\nTotal,3\n", "n", "line 4 could be data or a summary"),
        ("****************\n1.5 2.5\n", None, "line 1 could be a title or a damaged row"),
        ("1\n#NV\n3\n", None, "line 2 could be a row"),
        ("1 2\n#NV 5\n3 4\n", None, "line 2 could be a row"),
        ("t,m\ns,kg\n1,2\n", "kg", "no column"),
        ("ns,v\n9007199254740993,1\n,2\n", "ns", "no NaN for line 3"),
        ("id\n123456789012345678901234567\n", None, "no integer dtype"),
        ("9007199254740993,0.5\n", None, "cannot hold column 2"),
        ("a,a\n1,2\n", "a", "2 columns"),
        (ROWS, "a", "no column"),
        ("a,b\n", None, "no table of numbers"),
        (" \n\n", None, "empty"),
        ("********\n1.5\n", None, "line 1, column 1"),
        ("a b\n**** ****\n1 2\n", None, "line 2, column 1"),
        ("tensor(0.5)\n1.5\n", None, "line 1, column 1"),
        ("?,--\n1,2\n", None, "line 1, column 1"),
        ("Loss,LOSS\n1,2\n", "loss", "no column"),
        ("run,loss\nx,1\ny,oops\nz,2\n", "loss", "line 3, column 2"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_cannot_be_read_is_named(read, text, key, words):
    with pytest.raises(FileError) as caught:
        read(text, key)
    assert words in str(caught.value)


def test_headers_are_keys(tmp_path):
    (tmp_path / "t.csv").write_text("Run 7\n,step,loss\n0,1,0.5\n")
    assert keys_of(str(tmp_path / "t.csv")) == ["step", "loss"]


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".txt"])
@pytest.mark.parametrize("name", ["bool", "int32", "uint8", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(12,), (6, 2), (1, 12)])
def test_written_tables_read_back_exactly(tmp_path, suffix, name, shape):
    dtype = DTYPES[name]
    values = np.random.default_rng(0).uniform(0, 200, 12)
    values[:4] = [np.nan, -np.inf, -0.0, 5e-324] if dtype.is_inexact else 0
    values = convert(values.reshape(shape), dtype)
    path = str(tmp_path / f"t{suffix}")
    with Outputs() as outputs:
        store = outputs.add(path, {"out": (shape, dtype)})["out"]
        store.write(store.layout, values)
    got = open_tensor(path, None, pytest.fail).load()
    assert (got.shape, got.tobytes()) == (shape, numeric(values).astype(float).tobytes())
    assert len(list(tmp_path.iterdir())) == 1


def test_a_title_and_an_empty_row_above_a_single_column(read):
    assert read('My report\n""\nloss\n0.5\n0.25\n')[0].tolist() == [0.5, 0.25]


def test_a_typo_right_under_the_header_of_a_single_column_is_an_error(read):
    with pytest.raises(FileError, match=r"line 2, column 1: 'about 0\.5'"):
        read("loss\nabout 0.5\n0.25\n")


@pytest.mark.parametrize("cell", ["#NV", "#ff0000", "#N/D", "#####"])
def test_a_row_that_starts_with_a_hash_is_no_comment(read, cell):
    content = f"tag;n\n1;2\n{cell};100\n# off;5\n#remark\n3;4\n"
    assert read(content, "n")[0].tolist() == [2, 100, 4]
    with pytest.raises(FileError, match="line 3, column 1"):
        read(content)


@pytest.mark.parametrize(
    "head",
    [
        "t,m,x\ns,kg,m",
        "t,m,x\ns,,m",
        "t,m,x\n,kg,m",
        "t,m,x\n[h],[slug],[m]",
        "Run 7\nt,m,x\nms,kg/m^3,m",
        "t,m,x\nweek,stone,m",
    ],
)
def test_a_row_of_units_names_no_column(read, head):
    assert read(f"{head}\n1,70,5\n2,71,6\n", "m")[0].tolist() == [70, 71]
    assert open_tensor("t.csv", None, lambda note: None).labels == ("t", "m", "x")


def test_units_beside_a_column_of_text(read):
    assert read("id,m,x\nlabel,kg,m\na,70,5\nb,71,6\n", "m")[0].tolist() == [70, 71]
    with pytest.raises(FileError, match="line 2"):
        read("id,x\na,-\nb,6\n", "x")


def test_a_label_that_is_spelled_like_a_unit_is_data(read):
    np.testing.assert_array_equal(read("sex,age\nm,\nf,30\n", "age")[0], [NAN, 30])


@pytest.mark.parametrize(
    "text, key, want",
    [
        ("ns,v\n1700000000000000001,0.5\n-3,0.25\n", "ns", np.int64([1700000000000000001, -3])),
        ("1700000000000000001,2\n5,6\n", None, np.int64([[1700000000000000001, 2], [5, 6]])),
        ("n;v\n9.007.199.254.740.993;0,5\n", "n", np.int64([2**53 + 1])),
        (f"{2**64 - 1}\n1\n", None, np.uint64([2**64 - 1, 1])),
        ("9007199254740993.0\n2.0\n", None, np.int64([2**53 + 1, 2])),
        (f"{2**60}\n1\n", None, np.float64([2**60, 1])),
        ("9007199254740993\n0.5\n", None, np.float64([2**53, 0.5])),
    ],
)
def test_whole_numbers_are_never_rounded(read, text, key, want):
    np.testing.assert_array_equal(read(text, key)[0], want, strict=True)


def test_long_integers_beside_floats_make_a_container(tmp_path):
    (tmp_path / "t.csv").write_text("ns,v\n1700000000000000001,0.5\n")
    table = open_tensor("t.csv", None, pytest.fail)
    assert [table.get(key).load().tolist() for key in table.keys()] == [[1700000000000000001], [0.5]]  # noqa: SIM118


def test_a_numbered_header_gets_a_note_unless_the_index_counts_too(read):
    assert "read as a header" in read(",0\n5,6\n7,8\n")[1]
    assert read(",0\n0,6\n1,8\n")[1] == ""


def test_a_quote_that_does_not_end_before_a_long_table(read):
    with pytest.raises(FileError, match="does not end"):
        read('"Run 7\n' + ("0.123456," * 119 + "1\n") * 140)


def test_a_name_cannot_start_a_line_of_a_note(read):
    assert "a\\nerror: b.csv: an empty" in read("1,2\n3,\n", name="a\nerror: b.csv")[1]


@pytest.mark.parametrize(
    "odd, want",
    [
        ("a,5", [5]),
        ("a,", [NAN]),
        ("", []),
        ("# off,5", []),
        ('"a\nb,7\nc",5', [5]),
        ("a,5,6", "line 40 has 3 cells"),
        ("5", "line 40 has 1 cell"),
        ("a,1_0", "line 40, column 2"),
        ('"a,5', "does not end"),
    ],
)
@pytest.mark.parametrize("block", [0, 18, 37, 38, 39])
def test_an_odd_line_reads_the_same_wherever_blocks_end(read, monkeypatch, odd, want, block):
    monkeypatch.setattr("tcalc.io.formats.table.sheet._BLOCK", 4 * block)
    content = "run,loss\n" + "a,1\n" * 38 + f"{odd}\n" + "b,2\n" * 60
    if isinstance(want, str):
        with pytest.raises(FileError, match=want):
            read(content, "loss")
    else:
        np.testing.assert_array_equal(read(content, "loss")[0], [1] * 38 + want + [2] * 60)


@pytest.mark.parametrize(
    "text, cause", [("a,b\nx\0y,1.25\n", "line 2 has the control character"), ("a,b\n", "only the line")]
)
def test_a_stray_nul_and_a_lone_header_are_named(text, cause):
    with open("t.csv", "w") as file:
        file.write(text)
    with pytest.raises(FileError, match=cause):
        open_tensor("t.csv", None, print)


@pytest.mark.parametrize("cell", ["1e400", "-1.8E+308", "1D400", "2.71+318", "1,5e400", "9" * 400], ids=lambda c: c[:9])
def test_a_number_that_float64_cannot_hold_is_an_error(cell, read):
    text = f"a;b\ninf;-inf\n1e308;{cell}\n"
    for key in None, "b":
        with pytest.raises(FileError, match=r"line 3, column 2: float64 cannot hold"):
            read(text, key)
    assert read(text, "a")[0].tolist() == [np.inf, 1e308]
