"""Damaged files of the formats that other programs define. TCALC_FUZZ_ROUNDS asks for a longer run."""

import os
import pickletools
import random
import zipfile
from pathlib import Path

import pytest

from tcalc.errors import TcalcError
from tcalc.io import Container, open_file, open_tensor
from tcalc.storage import Store
from tests.io.damage import ROUNDS, mutated
from tests.io.writers import FILES, SAVED_BY_PYTORCH, X, rezipped

pytestmark = pytest.mark.filterwarnings("error")


def is_read(path, key=None):
    """Whether some tensor is. Anything but a TcalcError is a failure."""
    try:
        found = open_tensor(path, key, len) if key else open_file(path, len)
    except TcalcError:
        return False
    read = False
    for member in found.keys() if isinstance(found, Container) else [None]:
        try:
            tensor = found if member is None else found.get(member)
            if not isinstance(tensor, Store):
                assert ((tensor.indices >= 0) & (tensor.indices < tensor.shape)).all()
            elif tensor.nbytes < 1 << 24:  # A file may claim any size, and commands stream.
                assert tensor.load().shape == tensor.shape
            read = True
        except TcalcError:
            pass
    return read


@pytest.mark.parametrize("name", [name for name in FILES if name != "raw.bin"])
def test_damaged_bytes(name, capfd):
    rng, is_ours = random.Random(name), name.endswith((".pt", ".pth", "shards"))
    FILES[name][2](name)
    files = {path: path.read_bytes() for path in sorted([Path(name), *Path(name).rglob("*")]) if path.is_file()}
    outcomes = set()
    for _ in range(ROUNDS if is_ours else ROUNDS // 10):
        path = rng.choice(list(files))
        path.write_bytes(mutated(files[path], rng))
        outcomes.add(is_read(name))
        path.write_bytes(files[path])
    assert len(outcomes) == 2 or not is_ours
    assert is_read(name) and capfd.readouterr() == ("", "")


def test_damaged_pickles():
    """Past the archive's checksum: whole opcodes are swapped, so that many pickles still parse."""
    rng = random.Random(0)
    whole = zipfile.ZipFile(SAVED_BY_PYTORCH / "checkpoint.pt").read("checkpoint/data.pkl")
    starts = [start for _, _, start in pickletools.genops(whole)]
    opcodes = [whole[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]
    odd = [b"J\xff\xff\xff\xff", b"J\xff\xff\xff\x7f", b"K\0", b"N", b"\x88", b"F1.5\n", b"L%dL\n" % 2**70, b"}", b")"]
    outcomes = set()
    for _ in range(ROUNDS):
        changed = list(opcodes)
        for _ in range(rng.choice([1, 1, 2, 4])):
            at = rng.randrange(len(changed))
            alike = [opcode for opcode in opcodes if opcode[0] == changed[at][0]]
            changed[at] = rng.choice(rng.choice([alike or odd, odd, opcodes, [mutated(changed[at], rng) or b"0"]]))
        outcomes.add(is_read(rezipped("a.pt", {"data.pkl": b"".join(changed)})))
    assert outcomes == {True, False} and os.listdir() == ["a.pt"]


def test_damaged_keys_of_raw_bytes():
    rng = random.Random(0)
    X.tofile("a.bin")
    keys = [b"float32[-1,3,4]", b"float4_e2m1fn[2,-1]@16", b"f64[]@88"]
    outcomes = {is_read("a.bin", mutated(rng.choice(keys), rng).decode("latin-1")) for _ in range(ROUNDS)}
    assert outcomes == {True, False}
