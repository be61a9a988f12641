"""Reads a pickle as data. Nothing is imported or called: a class is its name, and an object records how it was built.

Python's own unpickler is not used even with a harmless `find_class`, since a few bytes can make it allocate gigabytes
for its memo, or hash a tuple for ever.
"""

from __future__ import annotations

import pickletools
from typing import IO, Any

MOST_OPCODES = 5_000_000
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
PERSISTENT = "persistent id"


class Object:
    """A class or function by `name`, or with `arguments` a call of it. Dicts and lists are objects with `items`.

    `state` is what its `__setstate__` would get. A named tuple `is_new`: its class's `__new__` takes the arguments.
    """

    __slots__ = ("name", "arguments", "items", "state", "is_new")

    def __init__(self, name: str, arguments: tuple[Any, ...] | None = None, *, is_new: bool = False) -> None:
        self.name = name
        self.arguments = arguments
        self.is_new = is_new
        self.state: Any = None
        self.items: list[tuple[Any, Any]] = []

    def extend(self, values: list[Any]) -> Object:
        self.items += enumerate(values, len(self.items))
        return self

    def update(self, flat: list[Any]) -> Object:
        self.items += zip(flat[::2], flat[1::2], strict=True)
        return self


def load(stream: IO[bytes], persistent: list[Object] | None = None) -> Any:
    """The next pickle in the stream, of literals, tuples and `Object`s. A damaged one may raise any built-in error.

    Its references to data outside it are also added to `persistent`.
    """
    stack: list[Any] = []
    below: list[list[Any]] = []
    memo: dict[int, Any] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        if count > MOST_OPCODES:
            raise ValueError(f"it has more than {MOST_OPCODES:,} opcodes")
        name = opcode.name
        if name in _LITERALS:
            stack.append(argument)
        elif name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(memo[argument or 0])
        elif name == "MARK":
            below.append(stack)
            stack = []
        elif pickletools.markobject in opcode.stack_before:
            marked, stack = stack, below.pop()
            _close_mark(name, stack, marked)
        else:
            _apply(name, argument, stack)
            if name == "BINPERSID" and persistent is not None:
                persistent.append(stack[-1])
    return stack.pop()


def _close_mark(name: str, stack: list[Any], marked: list[Any]) -> None:
    match name:
        case "TUPLE":
            stack.append(tuple(marked))
        case "LIST":
            stack.append(Object("list", ()).extend(marked))
        case "DICT":
            stack.append(Object("dict", ()).update(marked))
        case "APPENDS":
            _object(stack[-1]).extend(marked)
        case "SETITEMS":
            _object(stack[-1]).update(marked)
        case "FROZENSET" | "INST" | "OBJ":
            stack.append(Object("object", ()))


def _apply(name: str, argument: Any, stack: list[Any]) -> None:
    match name:
        case _ if name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        case _ if name in _TUPLE_LENGTHS:
            stack.append(tuple(_pop(stack, _TUPLE_LENGTHS[name])))
        case "EMPTY_LIST" | "EMPTY_DICT" | "EMPTY_SET":
            stack.append(Object(name[6:].lower(), ()))
        case "APPEND":
            _object(stack[-2]).extend(_pop(stack, 1))
        case "SETITEM":
            _object(stack[-3]).update(_pop(stack, 2))
        case "GLOBAL":
            stack.append(Object(argument.replace(" ", ".")))
        case "STACK_GLOBAL":
            stack.append(Object(".".join(part[:200] for part in _pop(stack, 2))))
        case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
            callee, arguments, *_ = _pop(stack, 3 if name == "NEWOBJ_EX" else 2)
            arguments = arguments if isinstance(arguments, tuple) else ()
            stack.append(Object(_object(callee).name, arguments, is_new=name != "REDUCE"))
        case "BINPERSID":
            stack.append(Object(PERSISTENT, (stack.pop(),)))
        case "BUILD":
            state = stack.pop()
            _object(stack[-1]).state = state
        case "POP":
            stack.pop()
        case "DUP":
            stack.append(stack[-1])
        case "PROTO" | "FRAME" | "STOP":
            pass
        case _:
            raise ValueError(f"torch.save writes no {name}")


def _pop(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def _object(value: Any) -> Object:
    if not isinstance(value, Object):
        raise ValueError("a plain value is used as an object")
    return value
