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
        else:
            item = lists.pop() if word == "]" else _number(word)
            lists[-1].append(item)
    return lists[0][0]


def _number(word: str) -> Any:
    if word in ("True", "False"):
        return word == "True"
    if re.fullmatch("[+-]?0[xX][0-9a-fA-F]+", word):
        return int(word, 16)
    return (complex if word[-1] == "j" else int if re.fullmatch("[+-]?[0-9_]{1,400}", word) else float)(word)
