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
        else:
            takes, operands = opcode.stack_before, []
            if pickletools.markobject in takes:
                operands, stack = stack, below.pop()
                takes = takes[: takes.index(pickletools.markobject)]
            for _ in takes if name != "STOP" else ():
                operands.insert(0, stack.pop())
            stack += _results(name, argument, operands)
            if name == "BINPERSID" and persistent is not None:
                persistent.append(stack[-1])
    return stack.pop()


def _results(name: str, argument: Any, operands: list[Any]) -> list[Any]:
    """What an opcode puts on the stack in the place of its operands."""
    match name:
        case "TUPLE" | "EMPTY_TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
            return [tuple(operands)]
        case "NONE" | "NEWTRUE" | "NEWFALSE":
            return [_CONSTANTS[name]]
        case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
            arguments = operands[1] if isinstance(operands[1], tuple) else ()
            return [Object(_object(operands[0]).name, arguments, is_new=name != "REDUCE")]
        case "BINPERSID":
            return [Object(PERSISTENT, tuple(operands))]
        case "LIST" | "EMPTY_LIST":
            return [Object("list", ()).extend(operands)]
        case "DICT" | "EMPTY_DICT":
            return [Object("dict", ()).update(operands)]
        case "EMPTY_SET" | "FROZENSET" | "INST" | "OBJ":
            return [Object("object", ())]
        case "APPEND" | "APPENDS":
            return [_object(operands[0]).extend(operands[1:])]
        case "SETITEM" | "SETITEMS":
            return [_object(operands[0]).update(operands[1:])]
        case "GLOBAL":
            return [Object(argument.replace(" ", "."))]
        case "STACK_GLOBAL":
            return [Object(".".join(part[:200] for part in operands))]
        case "BUILD":
            _object(operands[0]).state = operands[1]
            return operands[:1]
        case "ADDITEMS":
            return operands[:1]
        case "DUP":
            return operands * 2
        case "POP" | "POP_MARK" | "PROTO" | "FRAME" | "STOP":
            return []
    raise ValueError(f"torch.save writes no {name}")


def _object(value: Any) -> Object:
    if not isinstance(value, Object):
        raise ValueError("a plain value is used as an object")
    return value
