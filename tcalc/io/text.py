"""What the formats of text share: decoding, numbers that are too large, and cells that are safe in a spreadsheet."""

from __future__ import annotations

import io
import re

from tcalc.errors import printable


def decoded(data: bytes) -> str:
    """With Unix line endings, and without the fence of a block that was pasted from Markdown."""
    import webencodings

    text: str = webencodings.decode(data, "utf-8")[0]
    if "\r" in text:
        text = re.sub(r"\r+\n", "\n", text) if "\r\r" in text else text
        text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    if fenced := re.fullmatch(r"```\w*(\n.*)\n```\s*", text, re.DOTALL):
        return fenced[1]
    return text


def may_overflow(text: str) -> bool:
    """Whether it may hold a number past float64, which takes an exponent of three digits or a run of over 200.

    One regex for all of that would take longer than parsing the numbers.
    """
    if any(re.search(rf"{letter}\+?[0-9]{{3}}", text) for letter in "eE"):
        return True
    return any(text[start : start + 100].isdigit() for start in range(0, len(text) - 99, 100))


def csv_name(name: str) -> str:
    """A cell for text from a user or a file, which neither a spreadsheet nor a terminal will act on."""
    text = printable(name)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", text)
    return csv_quoted("'" + text if is_formula else text)


def csv_quoted(text: str) -> str:
    # A spreadsheet that splits at semicolons must not find the start of a cell inside a name.
    return '"' + text.replace('"', '""') + '"' if re.search('[",;]', text) else text
