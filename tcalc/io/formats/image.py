"""PNG and JPEG, through Pillow. Pixels are as stored: not scaled, rotated or looked up in a palette."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageMode

from tcalc.dtypes import DTYPES, Array, from_numpy
from tcalc.errors import FileError, LimitError, Notify
from tcalc.io.binary import byte_count, library_errors, no_warnings, on_disk, require_memory
from tcalc.io.container import listing
from tcalc.io.registry import Draft, NewFile, Specs
from tcalc.io.sliced import Sliced
from tcalc.storage import FileStore, Layout, OpenFile, Store

# Of 16-bit colour, Pillow keeps the upper bytes. Told that the bytes are the other way round, it keeps the lower.
_LOWER_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L"}
_GREY_AND_ALPHA = "LA;16B"
# It stretches grey of 2 and 4 bits to 255.
_STRETCH = {"L;2": 85, "L;4": 17}
_INCIDENTAL = ("interlace", "Software")


def read(file: OpenFile, notify: Notify) -> Store:
    file = on_disk(file)
    with library_errors(file.label, "this is not a PNG or JPEG image, or it is damaged"), _opened(file) as image:
        mode, packing = ImageMode.getmode(image.mode), _packing(image)
        bands = 2 if packing == _GREY_AND_ALPHA else len(mode.bands)
        shape = (image.height, image.width, bands)[: 3 if bands > 1 else 2]
        dtype = DTYPES["uint16"] if packing.endswith(";16B") else from_numpy(np.dtype(mode.typestr))
        if image.mode == "P":
            notify(f"{file.label}: its pixels are indices into a palette, and are read as those")
        if image.format == "PNG" and getattr(image, "n_frames", 1) > 1:
            problem = f"this is an animation of {image.n_frames:,} frames, and tcalc reads still images"
            raise FileError(file.label, problem, hint="save the frames as a TIFF stack, or as files for --stack")
    assert dtype
    return Sliced(file, dtype, shape, shape, partial(_pixels, file))


def extras(file: OpenFile) -> str:
    with library_errors(file.label), _opened(on_disk(file)) as image:
        names = ["palette"] if image.mode == "P" else []
        names += [str(name) for name in {**image.info, **getattr(image, "text", {})} if name not in _INCIDENTAL]
    return listing(names) if names else ""


def _opened(file: OpenFile) -> Any:
    try:
        with no_warnings():
            return Image.open(file.path, formats=["PNG", "JPEG"])
    except Image.DecompressionBombError as error:
        raise LimitError(f"{file.label}: the image is too large to unpack ({error})") from None


def _packing(image: Any) -> str:
    return image.tile[0].args if image.format == "PNG" else ""


def _decoded(file: OpenFile, packing: str = "") -> Array:
    with _opened(file) as image:
        if packing:
            image.tile = [tile._replace(args=packing) for tile in image.tile]
        return np.asarray(image)


@contextlib.contextmanager
def _pixels(file: OpenFile) -> Iterator[Array]:
    with _opened(file) as image:
        packing = _packing(image)
        image.verify()  # Decoding does not look at a PNG's checksums.
    if packing == _GREY_AND_ALPHA:
        yield _decoded(file, "RGBA").view(">u2")
    elif packing in _LOWER_BYTES:
        yield _decoded(file).astype(np.uint16) << 8 | _decoded(file, _LOWER_BYTES[packing])
    else:
        yield _decoded(file) // _STRETCH[packing] if packing in _STRETCH else _decoded(file)


def draft(path: str, tensors: Specs, new_file: NewFile) -> Draft:
    [(name, (shape, dtype, _))] = tensors.items()
    if len(shape) < 2 or shape[2:] not in ((), (2,), (3,), (4,)) or 0 in shape:
        hint = "it needs height by width, or that by 2, 3 or 4 channels"
        raise FileError(path, f"a PNG cannot hold the shape {shape}", hint=hint)
    if dtype.name not in (("uint8",) if shape[2:] else ("uint8", "uint16", "bool")):
        hint = "cast it, as in uint8(clip(round(x), 0, 255)), or write to a .tif; --plot draws any values"
        raise FileError(path, f"a PNG holds uint8, or in grey also uint16 or bool, and this is {dtype}", hint=hint)
    require_memory(path, byte_count(shape, dtype))
    store = FileStore(new_file(byte_count(shape, dtype)), 0, dtype, Layout.contiguous(shape))

    def finish() -> OpenFile:
        file = new_file(0)
        with library_errors(path, "cannot write"):
            Image.fromarray(store.load()).save(file.path, "PNG")
        return file

    return Draft({name: store}, finish)
