"""Any byte but 0 is True, as in a 0/255 mask that is viewed as bool."""

import numpy as np
import pytest

from tests.support import run

BYTES = np.array([[255, 0, 2, 1], [128, 1, 0, 4], [0, 0, 3, 255]], "u1")
PROGRAM = "(sum(m), m == m[::-1], xor(m, m[::-1]), m & m[::-1], argsort(m), argmax(m, axis=1), m)"


@pytest.mark.parametrize("view", [lambda m: m, lambda m: m.T[::-2]], ids=["whole", "strided"])
def test_in_arrays(view, calc):
    given = BYTES.copy()
    m = view(BYTES != 0)
    want = m.sum(), m == m[::-1], m ^ m[::-1], m & m[::-1], m.argsort(kind="stable"), m.argmax(1), m
    got = calc(PROGRAM, m=view(given.view(bool)))
    assert [array.tobytes() for array in got] == [array.tobytes() for array in want]
    assert (given == BYTES).all()


@pytest.mark.parametrize("save, name", [(np.save, "m.npy"), (np.savez, "m.npz"), (np.savez_compressed, "m.npz")])
@pytest.mark.parametrize("program, count", [("sum(m)", 8), ("sum(m[:, ::3])", 5)])
def test_in_files(save, name, program, count):
    save(name, BYTES.view(bool))
    assert run(program, f"m={name}", "--jit", "always").stdout == f"{count}\n"
