"""Values as text, for `print` and f-strings."""

from __future__ import annotations

import re
from typing import NamedTuple

from tcalc.dtypes import numeric
from tcalc.errors import DTypeError, LimitError, Span, printable, shorten
from tcalc.graph.node import Node
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.sequences import limited
from tcalc.interpreter.values import Value, all_digits, describe, dtype_in, frozen
from tcalc.ops.registry import FUNCTIONS

_MOST_ELEMENTS = 10_000
_DEEPEST = 8
_PERCENT_FIELD = re.compile(r"%(-?)([+ ]?)([0-9.]*)([%diefgEGxsr])")


class Printout(NamedTuple):
    """A call of `print`. One that `is_nested` stood in a block."""

    arguments: tuple[Value, ...]
    sep: str
    end: str
    span: Span | None = None
    is_nested: bool = False

    @property
    def result(self) -> Value:
        return self.arguments[0] if len(self.arguments) == 1 else self.arguments or ""

    @property
    def is_prose(self) -> bool:
        """Whether a person would rather see its line than its arguments as results."""
        return self.is_nested or any(isinstance(argument, str) for argument in self.arguments)

    def text(self, host: Host) -> str:
        line = self.sep.join(formatted(argument, "", host) for argument in self.arguments) + self.end
        # Strings have no escapes, for the sake of paths, but these two are what a print means by them.
        line = line.replace("\\n", "\n").replace("\\t", "\t")
        return re.sub("[^\n\t]+", lambda found: printable(found[0]), line)


def formatted(value: Value, spec: str, host: Host) -> str:
    """`spec` is in Python's format mini-language."""
    value = frozen(value)
    if not spec:
        return _text(value, host, [_MOST_ELEMENTS], 0)
    if re.search("[0-9]{4}", spec):
        raise LimitError(f"the format {shorten(spec)} is too wide")
    if isinstance(value, Node) and value.size == 1:
        is_exact = value.exact is not None and value.dtype.is_bare_int
        shown = value.exact.item() if value.exact is not None and is_exact else numeric(host.force(value)).item()
        is_whole = isinstance(shown, float) and shown.is_integer() and spec[-1] not in "eEfFgG%" and "." not in spec
        shown = int(shown) if is_whole else shown
    elif isinstance(value, Node):
        raise DTypeError(f"a format is for a single number, not {describe(value)}", hint="write {round(x, 3)}")
    else:
        shown = formatted(value, "", host)
    try:
        return format(shown, spec)
    except (ValueError, OverflowError):
        raise DTypeError(f"the format {shorten(spec)} does not fit {describe(value)}") from None


def interpolated(template: str, given: Value, host: Host) -> str:
    """`template % given`."""
    values = list(given) if isinstance(given, tuple) else [given]
    if len(values) != sum(found[0] != "%%" for found in _PERCENT_FIELD.finditer(template)):
        raise DTypeError(f"{describe(template)} does not have a field for each of the {len(values)} values")

    def field(found: re.Match[str]) -> str:
        left, sign, width, kind = found.groups()
        if kind == "%":
            return "%"
        value = frozen(values.pop(0))
        if kind in "sr":
            return formatted(formatted(value, "", host), f"{'<' if left else '>'}{width}", host)
        value = FUNCTIONS["trunc"].call(value) if kind in "di" and isinstance(value, Node) else value
        return formatted(value, f"{'<' * len(left)}{sign}{width}{kind.replace('i', 'd')}", host)

    return limited(_PERCENT_FIELD.sub(field, template))


def _text(value: Value, host: Host, room: list[int], depth: int) -> str:
    """`room` holds the number of elements that may still be written."""
    room[0] -= 1
    if isinstance(value, str):
        return repr(value) if depth else value
    if isinstance(value, Node):
        if value.exact is not None and value.dtype.is_bare_int and not value.shape:
            return str(value.exact.item())
        if value.size > room[0]:
            return f"<{describe(value)}>"
        room[0] -= value.size
        return host.printer.text_of(host.force(value) if (whole := all_digits(value)) is None else whole)
    if isinstance(value, tuple | list | dict):
        if depth > _DEEPEST or len(value) > room[0]:
            return f"<{describe(value)}>"
        items = value.values() if isinstance(value, dict) else value
        texts = [_text(item, host, room, depth + 1) for item in items]
        if isinstance(value, dict):
            return f"{{{', '.join(f'{key!r}: {text}' for key, text in zip(value, texts, strict=True))}}}"
        return f"[{', '.join(texts)}]" if isinstance(value, list) else f"({', '.join(texts)}{',' * (len(texts) == 1)})"
    return str(dtype_in(value) or (value if isinstance(value, range | None) else describe(value)))
