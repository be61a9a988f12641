"""Tensors in files: one module a format, imported on use, and atomic writing."""

from tcalc.io.container import Container, Stored
from tcalc.io.outputs import Outputs
from tcalc.io.reading import keys_of, open_file, open_tensor
from tcalc.io.registry import SUFFIXES, at_home, has_known_suffix, is_container_path, is_path, split_key

__all__ = [
    "SUFFIXES",
    "Container",
    "Outputs",
    "Stored",
    "at_home",
    "has_known_suffix",
    "is_container_path",
    "is_path",
    "keys_of",
    "open_file",
    "open_tensor",
    "split_key",
]
