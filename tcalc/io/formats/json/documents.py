"""From a file to the JSON documents in it, by the standard library."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from typing import Any, NamedTuple

from tcalc.errors import FileError, LimitError, byte_size, shorten
from tcalc.io.binary import read_bytes, require_memory
from tcalc.io.text import decoded, may_overflow
from tcalc.storage import OpenFile

LARGEST, DEEPEST = 256_000_000, 64
_MEMORY_PER_BYTE = 12
# No string of JSON spans lines, so this is never inside one.
_COMMENT = re.compile(r"^[ \t]*(#|//).*", re.MULTILINE)
_SPACE = re.compile(r"\s*")


class TooLarge(NamedTuple):
    """A number that would be read as inf. It is an error only in a tensor that is asked for."""

    text: str


def _checked_float(text: str) -> float | TooLarge:
    return TooLarge(text) if math.isinf(number := float(text)) else number


def text_of(file: OpenFile) -> str:
    if file.size > LARGEST:
        problem = f"this has {byte_size(file.size)}, and the limit for JSON and printed text is {byte_size(LARGEST)}"
        raise LimitError(f"{file.label}: {problem}", hint="save it as .npy; between two tcalcs, write -o -")
    require_memory(file.label, _MEMORY_PER_BYTE * file.size)
    return uncommented(decoded(read_bytes(file, 0, file.size)))


def uncommented(text: str) -> str:
    """Lines keep their numbers."""
    return _COMMENT.sub("", text) if "#" in text or "//" in text else text


def documents_in(text: str, label: str) -> list[Any]:
    """One, or one after another as in JSON Lines."""

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise FileError(label, f"an object has the key {shorten(key)!r} twice")
        return members

    decoder = json.JSONDecoder(object_pairs_hook=as_object, parse_float=_checked_float if may_overflow(text) else None)
    position = 0
    documents: list[Any] = []
    try:
        while (start := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            if documents and start == position and text[start] not in "[{":  # as in 007 or 1-2
                raise json.JSONDecodeError("Extra data", text, start)
            document, position = decoder.raw_decode(text, start)
            documents.append(document)
    except json.JSONDecodeError as error:
        raise _invalid(error, label) from None
    except RecursionError:
        raise too_deep(label) from None
    except ValueError:
        raise FileError(label, "a whole number has thousands of digits") from None
    if not documents:
        raise FileError(label, "the file is empty, apart from blank lines and comments")
    return documents


def too_deep(label: str) -> LimitError:
    return LimitError(f"{label}: this is nested more than {DEEPEST} deep, which is the limit")


def _invalid(error: json.JSONDecodeError, label: str) -> FileError:
    rest = error.doc[error.pos :].strip()
    if not rest or error.msg.startswith("Unterminated"):
        return FileError(label, "the text ends too early", hint="the program that wrote it may not have finished")
    problem = error.msg.removesuffix(" at").lower()
    if re.match(r",\s*[\]}]", rest) or (rest[0] in "]}" and error.doc[: error.pos].rstrip().endswith(",")):
        problem = "a comma comes before the closing bracket"
    elif rest.startswith(("/*", "//", "#")):
        problem = "a comment needs a line of its own, after // or #"
    shown = shorten(rest.partition("\n")[0], 30)
    return FileError(label, f"line {error.lineno}: this is not valid JSON: {problem}, at {shown!r}")
