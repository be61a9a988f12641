import os

import numpy as np
import pytest


@pytest.fixture
def save():
    def save(path, array):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        np.save(path, array)

    return save


@pytest.fixture
def folder(save):
    """raw/{id}.npy holds [id, 2*id]."""
    for number in (1, 2, 10):
        save(f"raw/{number}.npy", np.array([1.0, 2.0]) * number)
