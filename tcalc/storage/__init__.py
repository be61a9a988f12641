"""Where a tensor's elements live. Formats describe their tensors in these terms, and engines read and write them."""

from tcalc.storage.file import FileStore, OpenFile
from tcalc.storage.layout import Box, Layout
from tcalc.storage.store import ArrayStore, Declared, SparseArray, Store, Tensor

__all__ = ["ArrayStore", "Box", "Declared", "FileStore", "Layout", "OpenFile", "SparseArray", "Store", "Tensor"]
