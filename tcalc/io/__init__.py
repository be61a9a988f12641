"""Tensors in files: one module a format, imported on use, and atomic writing."""

from tcalc.io.container import Container, Opened, Stored
from tcalc.io.outputs import Outputs
from tcalc.io.paths import (
    Location,
    at_home,
    has_known_suffix,
    is_container_output,
    is_container_path,
    is_path,
    is_table_path,
    raw_key,
    split_key,
    split_output,
    without_suffix,
)
from tcalc.io.reading import Recent, keys_of, open_file, open_tensor, output_exists
from tcalc.io.registry import SUFFIXES, WRITTEN_SUFFIXES, Spec

__all__ = [
    "SUFFIXES",
    "WRITTEN_SUFFIXES",
    "Container",
    "Location",
    "Opened",
    "Outputs",
    "Recent",
    "Spec",
    "Stored",
    "at_home",
    "has_known_suffix",
    "is_container_output",
    "is_container_path",
    "is_path",
    "is_table_path",
    "keys_of",
    "open_file",
    "open_tensor",
    "output_exists",
    "raw_key",
    "split_key",
    "split_output",
    "without_suffix",
]
