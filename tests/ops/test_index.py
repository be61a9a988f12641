"""The table of functions loads lazily. Each case is a fresh process, since this one has loaded everything."""

import os
import pickle
import subprocess
import sys

import pytest

from tcalc.ops import index
from tcalc.ops.registry import FUNCTIONS, OPERATOR_FUNCTIONS


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TCALC_CACHE", str(tmp_path / "cache"))


def in_a_new_process(code):
    prelude = "import pickle, sys; from tcalc.ops.registry import *; "
    return subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True, check=True).stdout


def test_a_module_is_imported_when_one_of_its_names_is_used():
    names = [name for name, function in FUNCTIONS.items() if function.module.startswith("tcalc.ops.")]
    assert in_a_new_process("print(*FUNCTIONS)").split() == names
    code = """
import tcalc
def loaded(): return "tcalc.ops.special.bessel" in sys.modules
print(sorted(OPERATOR_FUNCTIONS), tcalc.evaluate("np.sum([1, 2])"), "i0" in FUNCTIONS, loaded())
print(tcalc.evaluate("i0(0)"), loaded())"""
    assert in_a_new_process(code) == f"{sorted(OPERATOR_FUNCTIONS)} 3 True False\n1.0 True\n"


def test_an_op_that_arrives_in_a_pickle_imports_its_module():
    assert in_a_new_process(f"print(pickle.loads({pickle.dumps(FUNCTIONS['i0'].call)}))") == "i0\n"


def test_an_index_of_other_files_or_one_cut_short_is_not_used(tmp_path, monkeypatch):
    index.write({"f": "module"})
    assert index.read() == {"f": "module"}
    with monkeypatch.context() as patch:
        patch.setattr(index, "modules", lambda: {"new": os.stat(tmp_path)})
        assert index.read() is None
    (path,) = (tmp_path / "cache").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert index.read() is None
