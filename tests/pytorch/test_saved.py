"""What the real torch.save writes. Run as a script, this writes the two files in tests/io/data again."""

import argparse
import collections

import numpy as np
import pytest
import torch
from torch import nn

import tcalc
from tests.io.writers import SAVED_BY_PYTORCH, X, refusal

Pair = collections.namedtuple("Pair", "first second")
WAYS = [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}]


def write_samples(folder):
    w = torch.tensor(X)
    checkpoint = {
        "epoch": 3,
        "model": collections.OrderedDict(w=nn.Parameter(w), view=w[1].T[1:]),
        "acts": [w > 3, (w.bfloat16(),)],
        "options": argparse.Namespace(lr=0.1),
        "mean": np.asfortranarray(X[0]),
        "sparse": torch.eye(3).to_sparse(),
    }
    torch.save(checkpoint, folder / "checkpoint.pt")
    torch.save(checkpoint, folder / "legacy.pt", _use_new_zipfile_serialization=False)


def test_the_samples_are_current(tmp_path):
    write_samples(tmp_path)
    for name in "checkpoint.pt", "legacy.pt":
        assert tcalc.diff(tmp_path / name, SAVED_BY_PYTORCH / name)


def assert_saved(value, want, **way):
    torch.save(value, "a.pt", **way)
    found = tcalc.load("a.pt")
    assert list(found) == list(want)
    assert tcalc.diff(found, want, rtol=0, atol=0)


@pytest.mark.parametrize("way", WAYS)
def test_views_and_dtypes(way):
    t = torch.tensor(X)
    z = torch.complex(t, -t / 2)
    names = "bool uint8 int8 int16 int32 int64 uint16 uint64 half bfloat16 double cdouble float8_e4m3fn float8_e5m2"
    tensors = {name: t.to(getattr(torch, name)) for name in names.split()}
    tensors |= {"permuted": t.permute(2, 0, 1), "strided": t[1:, ::2, 1:], "expanded": t[0, 1].expand(3, 4)}
    tensors |= {"windows": t.flatten().unfold(0, 5, 3), "scalar": t[1, 2, 3], "empty": t[:0], "conjugate": z.conj()}
    tensors |= {"negated": z.clone().conj().imag, "coo": t.to_sparse(), "csr": t[0].to_sparse_csr()}
    assert_saved(tensors | {"numpy": X.T}, tensors | {"numpy": X.T}, **way)


@pytest.mark.parametrize("way", WAYS)
def test_a_training_run(way):
    model = nn.Linear(4, 2, bias=False)
    model(torch.tensor(X)).sum().backward()
    (optimiser := torch.optim.AdamW(model.parameters())).step()
    top = torch.tensor(X).topk(2)
    run = {"step": 1, "state_dict": model.state_dict(), "optimizer_states": [optimiser.state_dict()], "module": model}
    want = {"state_dict.weight": model.weight}
    want |= {f"optimizer_states.0.state.0.{key}": value for key, value in optimiser.state[model.weight].items()}
    assert_saved(run | {"out": Pair(top, None)}, want | {"out.0.0": top.values, "out.0.1": top.indices}, **way)


@pytest.mark.filterwarnings("ignore")
def test_what_is_not_read_is_named():
    torch.save(nn.Linear(2, 2), "module.pt")
    torch.save(torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "quantised.pt")
    assert "state_dict()" in refusal("module.pt")
    assert "dequantised" in refusal("quantised.pt")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "save"), reason="this PyTorch cannot write TorchScript")
def test_torchscript_is_named():
    torch.jit.save(torch.jit.trace(nn.Linear(2, 2), torch.ones(2)), "script.pt")
    assert "TorchScript" in refusal("script.pt")


def test_raw_bytes_in_its_dtypes_and_narrow_floats_saved():
    (t := torch.tensor(X).bfloat16()).view(torch.int16).numpy().tofile("a.bin")
    assert tcalc.diff(tcalc.load("a.bin", dtype=torch.bfloat16, shape=t.shape), t, rtol=0, atol=0)
    tcalc.save("a.safetensors", {"w": t.to(torch.float8_e4m3fn)})
    assert tcalc.show("a.safetensors").json["tensors"][0]["stored"] == "float8_e4m3fn"


if __name__ == "__main__":
    write_samples(SAVED_BY_PYTORCH)
