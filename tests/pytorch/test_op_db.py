"""A quick sample of PyTorch's own samples, through both ways in. `op_db.py` tries them all."""

import pytest

from tests.pytorch.op_db import OPERATORS, outcomes

# They give no tensor, or depend on memory beyond a dense tensor's elements.
NO_VERDICT = ("broadcast_shapes", "empty", "sparse", "resize", "as_strided", "chalf", "rrelu")
EIGEN = ("linalg.eig", "linalg.eigh")  # They have their own test.
EVERY_NINTH = [name for name in sorted(OPERATORS)[::9] if name not in EIGEN]
SAMPLE = [name for name in EVERY_NINTH if not any(word in name for word in NO_VERDICT)]


@pytest.mark.parametrize("name", [*SAMPLE, "logcumsumexp", "polygamma.polygamma_n_1", "fft.hfft2", "native_batch_norm"])
def test_against_itself(name):
    found = outcomes(name, 2)
    assert found["reference"][0] == "passed", found
    assert found["script"][0] in ("passed", "refused") or name == "logcumsumexp", found


@pytest.mark.parametrize("name", EIGEN)
def test_eigenvectors_are_not_condemned_for_their_signs(name):
    # PyTorch's own float32 and float64 runs can choose opposite signs, which leaves no verdict on the vectors.
    outcome, report = outcomes(name, 2)["reference"]
    assert outcome == "passed" or (outcome == "inconclusive" and "out_0: rounding" in report), report
