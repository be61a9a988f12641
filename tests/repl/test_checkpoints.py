"""Looking at a checkpoint and changing it, and looking at a tensor with :view."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tcalc
from tcalc.display.tensors.grid import Grid
from tcalc.errors import TcalcError
from tcalc.repl.editor.completion import choices_for
from tcalc.storage import ArrayStore
from tests.support import run

TREE = """\
m  m.npz  17 tensors, 59 values, 472 bytes
  key                  dtype       shape   values
  config               unreadable
  h                                            58
  ├─ {0,2,3}                               3 x 14
  │  ├─ attn.q         float64     (2, 2)       4
  │  ├─ ln_{1,2}       float64     (2,)     2 x 2
  │  └─ mlp            float64     (2, 3)       6
  └─ 1                                         16
     ├─ attn.q         float64     (2, 2)       4
     ├─ ln_1           float64     (2,)         2
     └─ mlp            float64     (2, 5)      10
  odd\\x1b[2J           float64     ()           1
"""


def test_only_layers_that_are_alike_are_folded(repl):
    layer = {"attn.q": np.ones((2, 2)), "ln_1": np.ones(2), "ln_2": np.ones(2), "mlp": np.ones((2, 3))}
    tensors = {f"h.{n}.{key}": x for n in (3, 2, 1, 0) for key, x in layer.items()} | {"h.1.mlp": np.ones((2, 5))}
    del tensors["h.1.ln_2"]
    np.savez("m.npz", **tensors, **{"odd\x1b[2J": 1.0, "config": {}})
    shown = repl('m = load("m.npz")')
    assert [line.split() for line in shown.splitlines()] == [line.split() for line in TREE.splitlines()]
    assert "{0,2,3}" in run("m", "m=m.npz", "--format", "pretty").stdout


def test_keys_complete_by_any_part_and_never_end_their_string(repl):
    np.savez("m.npz", **dict.fromkeys(["h.0.attn.q", "h.1.attn.q", "attn", "mlp", 'attn"]'], 1))
    repl('m = load("m.npz");')
    assert list(choices_for('m["attn', repl.work.names).words) == ["attn", "h.0.attn.q", "h.1.attn.q"]
    assert list(choices_for('m["1 q', repl.work.names).words) == ["h.1.attn.q"]


@pytest.fixture
def edited(repl):
    run("[0.5, 2]", "-o", "narrow.safetensors:scale", "--store", "float8_e4m3fn")
    safetensors.numpy.save_file({"fc.bias": np.ones(2)}, "m.safetensors", {"format": "pt"})
    run("1", "-o", "m.safetensors:step", "--keep", "narrow.safetensors")
    repl('m = load("m.safetensors"); old = m; m["fc.bias"] *= 3; m["fc.new"] = [7];')
    return repl


@pytest.mark.parametrize("path", ["new.safetensors", "m.safetensors"])
def test_save_keeps_the_keys_the_stored_types_and_the_metadata(edited, path):
    assert edited.number('old["fc.bias"][0]') == 1
    assert ("this replaced" in edited(f":save {path} m")) == (path == "m.safetensors")
    saved = {key: x.tolist() for key, x in tcalc.load(path).items()}
    assert saved == {"fc.bias": [3, 3], "scale": [0.5, 2], "step": 1, "fc.new": [7]}
    data = Path(path).read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    assert header["scale"]["dtype"] == "F8_E4M3" and header["__metadata__"] == {"format": "pt"}
    assert edited.number('m["scale"][1] * m["fc.bias"][0]') == 6


def test_save_after_an_import_has_the_changes_made_in_place(repl):
    np.savez("m.npz", a=np.ones(2), b=np.ones(1))
    repl('import numpy; m = load("m.npz"); w = m["a"]; w += 1')
    assert "saved" in repl(":save out.npz m")
    assert {key: x.tolist() for key, x in np.load("out.npz").items()} == {"a": [2, 2], "b": [1]}


def test_a_script_for_python_changes_a_container_through_another_name(edited):
    program = 'import numpy as np\ndef clear(c):\n    c["step"] = 0\nclear(m)\nm["step"]'
    assert run(program, "m=m.safetensors").stdout == "0\n"


@pytest.mark.parametrize(
    "library, change",
    [("numpy", "+= 1"), ("numpy", "[:] = 2"), ("numpy", ".fill(2)"), ("torch", ".add_(1)"), ("torch", "[0:2] *= 2")],
)
def test_a_change_in_place_reaches_the_container(library, change):
    np.savez("m.npz", w=np.ones(2), b=np.ones(1))
    assert run(f'import {library}\nm["w"]{change}\nm', "m=m.npz").stdout == "w = [2, 2]\nb = [1]\n"


def test_save_takes_dicts_too_and_refuses_a_clash(edited):
    edited('d = {k: 2 * m[k] for k in m if "fc" in k}; step = 5;\n:save d.npz d step')
    assert list(np.load("d.npz")) == ["fc.bias", "fc.new", "step"]
    assert "two results would have the name 'step'" in edited(":save e.npz m step") and not Path("e.npz").exists()


def test_save_traces_a_nan(repl):
    assert "log made a NaN" in repl("y = log([-1, 1]);\n:save y.npy y")


class Watched(ArrayStore):
    elements_read = 0

    def read(self, part, scratch=None):
        self.elements_read += part.size
        return super().read(part, scratch)


def screen(grid, width=30, height=6):
    return [" ".join("".join(text for _, text in line).split()) for line in grid.lines(width, height)]


def test_a_grid_reads_only_what_it_shows_along_any_axes():
    grid = Grid("x", store := Watched(np.arange(60000).reshape(20, 30, 100)))
    grid.go_to("2, -1, 50")
    assert screen(grid) == [
        *("x int64 (20, 30, 100) [2, rows, columns]", "47 48 49 50"),
        *("27 8747 8748 8749 8750", "28 8847 8848 8849 8850", "29 8947 8948 8949 8950", "[2, 29, 50] = 8950"),
    ]
    assert store.elements_read < 50
    grid.show_selected(down=False)
    grid.move(grid.selected, 1000)
    assert screen(grid)[::4] == ["x int64 (20, 30, 100) [columns, rows, 99]", "29 2999 5999 8999 11999"]
    grid.transpose()
    assert screen(grid)[-2:] == ["2 8699 8799 8899 8999", "[2, 29, 99] = 8999"]
    with pytest.raises(TcalcError, match="out of range for axis 0"):
        grid.go_to("20")


def test_view_without_a_terminal_prints_the_first_screen(repl):
    Path("a b [1]\x1b.csv").write_text("step,loss\n1,0.5\n2,0.25\n")
    assert repl(':view "a b [1]\x1b.csv"').split()[-8:] == ["step", "loss", "0", "1", "0.5", "1", "2", "0.25"]
    assert "needs an axis" in repl(":view 3") and "no such file" in repl(":view none.npy")


def test_an_image_is_shown_by_channel(repl):
    lines = repl("uint8(ones((300, 400, 3)) * [1, 2, 3])").splitlines()
    assert [line.strip() for line in lines if ":" in line] == ["[:, :, 0]", "[:, :, 1]", "[:, :, 2]"]
    assert lines[-2].split()[:3] == ["299", "⎣", "3"]
