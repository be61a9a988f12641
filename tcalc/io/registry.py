"""The formats, and what the module of each defines."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, cast

from tcalc.dtypes import DType, Shape
from tcalc.errors import Notify, TcalcError
from tcalc.io.container import Opened
from tcalc.storage import OpenFile, SparseArray, Store


class Spec(NamedTuple):
    """A tensor to be written. `stored_as` names a narrow float, for a format that `writes_narrow`."""

    shape: Shape
    dtype: DType
    stored_as: str = ""


Specs = Mapping[str, Spec]

NewFile = Callable[[int], OpenFile]
"""Makes a temporary file of so many bytes, which can take the output's place."""


class Draft(NamedTuple):
    """An output in the making. Once the `stores` are filled, `finish` gives the complete file."""

    stores: dict[str, Store]
    finish: Callable[[], OpenFile]


class Kept(NamedTuple):
    """What a new file starts from. Of the `files`, which are in its own format, a later one overrules an earlier."""

    files: Sequence[OpenFile] = ()
    metadata: Mapping[str, str] | None = None


class Codec(Protocol):
    """What the module of a format defines. Only `read` is required."""

    def read(self, file: OpenFile, notify: Notify) -> Opened: ...

    def draft(self, path: str, tensors: Specs, new_file: NewFile) -> Draft: ...

    def read_key(self, file: OpenFile, key: str, notify: Notify) -> Opened:
        """Where a key is more than a member of what `read` gives: its tensor, or a container that has it."""

    def keys(self, file: OpenFile) -> list[str]:
        """Those that `read_key` takes."""

    def draft_onto(self, path: str, tensors: Specs, new_file: NewFile, kept: Kept) -> Draft:
        """In the place of `draft`, for a format that can keep all else that the kept files hold."""

    def extras(self, file: OpenFile) -> str:
        """What the file has besides the tensors that `read` gives, in a few words."""

    def draft_sparse(self, path: str, array: SparseArray, new_file: NewFile) -> Draft: ...


class FileFormat(NamedTuple):
    module: str
    suffixes: tuple[str, ...]
    description: str
    signature: bytes = b"(?!)"
    """A regular expression for its magic bytes. Without one, only the suffix tells."""
    is_container: bool = False
    """Whether such a file may hold tensors by key."""
    writes: Literal["", "one", "many"] = ""
    writes_narrow: bool = False
    library: str = ""
    """The package that its module imports, as pip names it."""
    markers: tuple[str, ...] = ()
    """For a format that is a folder, glob patterns for the file in it that stands for the whole, the best first."""

    @property
    def codec(self) -> Codec:
        try:
            return cast(Codec, importlib.import_module(f"tcalc.io.formats.{self.module}"))
        except ImportError as error:
            message = f"{self.description} needs the package {self.library}, which cannot be imported ({error})"
            raise TcalcError(message, hint=f"install it with: pip install {self.library}") from None

    @property
    def is_basic(self) -> bool:
        """A basic format's suffix is a promise. The others' are shared with files that are no tensors, or no data."""
        return self in (NPY, NPZ, SAFETENSORS, TABLE)


NPY = FileFormat("npy", (".npy",), "an .npy file", rb"\x93NUMPY", writes="one")
NPZ = FileFormat("npz", (".npz",), "a zip archive, like an .npz", rb"PK\x03\x04|PK\x05\x06", True, "many")
SAFETENSORS = FileFormat(
    "safetensors", (".safetensors",), "a .safetensors file", rb".{5}\0\0\0\s*\{", True, "many", True
)
TABLE = FileFormat("table", (".csv", ".tsv", ".txt"), "text", rb"\xff\xfe|\xfe\xff|[^\0-\x08]+\Z", writes="one")
RAW = FileFormat("raw", (".bin",), "raw bytes", is_container=True, writes="one", writes_narrow=True)
SHARDS = FileFormat(
    "shards",
    (".index.json",),
    "a sharded checkpoint",
    is_container=True,
    markers=("*.safetensors.index.json", "*.bin.index.json"),
)
JSON = FileFormat("json", (".json", ".jsonl"), "JSON", is_container=True)
ZARR = FileFormat(
    "zarr", (".zarr",), "Zarr", is_container=True, library="zarr", markers=("zarr.json", ".zarray", ".zgroup")
)
HDF5 = FileFormat("hdf5", (".h5", ".hdf5"), "an HDF5 file", rb"\x89HDF\r\n", True, "many", library="h5py")
_TORCH_ARCHIVE = rb"PK\x03\x04.{26}[^\0]*/(data\.pkl|data/\d+FB|code/__torch__)"
_PYTORCH = _TORCH_ARCHIVE + rb"|\x80[\x02-\x05](\x95.{8})?\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19"
_NIFTI = rb"(\x5c\x01\0\0|\0\0\x01\x5c).{340}n\+1\0|.{4}n\+2\0\r\n"
FORMATS = (
    NPY,
    FileFormat("pytorch", (".pt", ".pth", ".ckpt"), "a PyTorch checkpoint", _PYTORCH, True),
    NPZ,
    SAFETENSORS,
    SHARDS,
    JSON,
    RAW,
    ZARR,
    FileFormat("gguf", (".gguf",), "a GGUF file", rb"GGUF(.\0\0\0|\0\0\0.)", True, library="gguf"),
    HDF5,
    FileFormat("matlab", (".mat",), "a MATLAB file", rb"MATLAB \d\.\d MAT", True, library="scipy"),
    FileFormat("nifti", (".nii", ".nii.gz"), "a NIfTI file", _NIFTI, library="nibabel"),
    FileFormat("image", (".png",), "a PNG image", rb"\x89PNG\r\n", writes="one", library="pillow"),
    FileFormat("image", (".jpg", ".jpeg"), "a JPEG image", rb"\xff\xd8\xff", library="pillow"),
    FileFormat("tiff", (".tif", ".tiff"), "a TIFF image", rb"II[*+]\0|MM\0[*+]", True, "one", library="tifffile"),
    FileFormat("table", (".csv.gz", ".tsv.gz", ".txt.gz"), "a compressed table", writes="one"),
    TABLE,
)
"""The first whose signature matches is taken, so a .pt comes before other zip archives, and text last."""

SUFFIXES = tuple(suffix for known in FORMATS for suffix in known.suffixes)
WRITTEN_SUFFIXES = tuple(suffix for known in FORMATS if known.writes for suffix in known.suffixes)
