"""Tensors as NumPy prints them, with no commas: `[[1. 2.]\\n [3. 4.]]`."""

from __future__ import annotations

import re
from typing import Any

from tcalc.syntax.tree import Mistake, Token

_DIGITS = "[0-9]+(?:_[0-9]+)*"
_REAL = (
    rf"(?:0[xX][0-9a-fA-F]+(?=[\s\]])|(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?{_DIGITS})?|nan|inf)"
)
# NumPy pads a complex number inside, as in `1. +2.5j`.
_PART = re.compile(rf"(\s*)(\[|\]|(?:\.\.\.|True|False|[+-]?{_REAL}(?:j| *[+-]{_REAL} *j)?)(?=[\s\]]))")


def printed_token(text: str, start: int) -> Token | None:
    """The printed tensor that starts at this bracket, if there is one. So `[1. -2.]` has two elements."""
    position, depth, previous, has_several = start, 0, "[", False
    while part := _PART.match(text, position):
        space, word = part.groups()
        if word != "]" and previous != "[":
            is_row = previous == "]" and word == "["
            if not space or (not is_row and (previous == "]" or word == "[") and "..." not in (previous, word)):
                return None
            has_several = True
        position, previous, depth = part.end(), word, depth + (word == "[") - (word == "]")
        if not depth:
            return Token("PRINTED", text[start:position], start) if has_several else None
    return None


def numbers_in(token: Token) -> list[Any]:
    lists: list[list[Any]] = [[]]
    for part in _PART.finditer(token.text):
        word = part[2].replace(" ", "")
        if word == "...":
            hint = "print all of it, after np.set_printoptions(threshold=sys.maxsize), or save it to a file"
            raise Mistake("elements are missing here", token.start + part.start(2), token.start + part.end(), hint)
        if word == "[":
            lists.append([])
        elif word == "]":
            row = lists.pop()
            lists[-1].append(row)
        else:
            lists[-1].append(word == "True" if word in ("True", "False") else number_in(word))
    return lists[0][0]


def number_in(word: str) -> Any:
    digits = word.lstrip("+-").replace("_", "")
    if digits[1:2].lower() in ("x", "b", "o"):
        return int(word, 0)
    # Python refuses to read very long integers, which are infinite as float64 anyway.
    return (complex if digits[-1] in "jJ" else int if digits.isdigit() and len(digits) < 400 else float)(word)
