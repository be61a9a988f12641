"""What Tab offers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tcalc import io
from tcalc.engine import ENGINES
from tcalc.errors import TcalcError
from tcalc.graph.node import Node
from tcalc.interpreter import Value
from tcalc.interpreter.library.attributes import PROPERTIES
from tcalc.interpreter.library.dispatch import pytorch
from tcalc.interpreter.library.modules import NUMBERS, ROOTS, members_of
from tcalc.interpreter.library.python import BUILTINS, MAPPING_METHODS
from tcalc.interpreter.values import Module, UserFunction, describe
from tcalc.io.natural_sort import natural_key
from tcalc.ops.registry import FUNCTIONS
from tcalc.repl.commands.registry import COMMANDS
from tcalc.syntax import COMMAND, KEYWORDS, tokens

_KEY_OF_NAME = re.compile(r"(\w+)\s*\[\s*$")
_KEY_OF_FILE = re.compile(r"""load\s*\(\s*["']([^"']*)["']\s*(,|\)\s*\[)\s*(key\s*=\s*)?$""")


class Choices(NamedTuple):
    typed: str
    """The end of the line, which a choice replaces."""
    words: dict[str, str]
    """Each choice, with a few words about it."""


def choices_for(before: str, names: Mapping[str, Value]) -> Choices:
    """`before` is the line up to the cursor."""
    command = COMMAND.match(before)
    if command and command.end(1) == len(before):
        return _starting(command[1], {name: known.summary for name, known in COMMANDS.items()})
    name, argument = (command[1], before[command.end() :]) if command else ("", before)
    if name == ":load" or (name == ":save" and not re.search(r"""\.\w+["']?\s""", argument)):
        return _paths(argument.lstrip("\"'"), (*io.SUFFIXES, ".tc"))
    last = [None, *tokens(argument)][-1]
    if last and last.kind == "OPEN_STRING":
        typed, words = _in_string(argument[: last.start], last.text[1:], names)
        # Strings have no escapes, so a word with that quote in it would end this one.
        return Choices(typed, {word: about for word, about in words.items() if last.text[0] not in word})
    is_at_end = last is not None and last.end == len(argument)
    typed = last.text if last and is_at_end and last.text.isidentifier() else ""
    variables = {word: _about(value) for word, value in names.items()}
    functions = {word: FUNCTIONS[word].summary for word in sorted(FUNCTIONS) if word not in names and "." not in word}
    if name in (":del", ":save"):
        return _starting(typed, variables)
    if name == ":engine":
        return _starting(typed, dict.fromkeys(ENGINES, ""))
    if name == ":precision" or (last and is_at_end and last.kind in ("NUMBER", "STRING", "COMMENT")):
        return Choices("", {})
    if (lead := argument.removesuffix(typed)).endswith("."):
        return _starting(typed, _members(lead, names, functions))
    others = {word: function.summary for word, function in BUILTINS.items()}
    others |= dict.fromkeys(("ans", *NUMBERS, *sorted(KEYWORDS), *ROOTS), "")
    others = {word: about for word, about in others.items() if word not in names}
    return _starting(typed, variables | functions | others if typed or name == ":help" else variables)


def _members(lead: str, names: Mapping[str, Value], functions: dict[str, str]) -> dict[str, str]:
    """What can follow the dot at the end of `lead`."""
    root, *path = (re.findall(r"[\w.]*\Z", lead[-200:-1])[0]).split(".")
    owner = names.get(root, Module(ROOTS[root]) if root in ROOTS else None)
    if isinstance(owner, Module):
        return {word: functions.get(word, "") for word in members_of(".".join([owner.name, *path]))}
    if isinstance(owner, dict | io.Container) and not path:
        return dict.fromkeys(MAPPING_METHODS, "")
    if (fields := getattr(owner, "_fields", ())) and not path:
        return dict.fromkeys(fields, "")
    return dict.fromkeys(PROPERTIES, "") | functions | dict.fromkeys(pytorch().members_of("torch.Tensor"), "PyTorch's")


def _starting(typed: str, words: Mapping[str, str]) -> Choices:
    # A name that would need escaping cannot be put in the line.
    return Choices(
        typed, {word: about for word, about in words.items() if word.startswith(typed) and word.isprintable()}
    )


def _containing(typed: str, keys: Mapping[str, str]) -> Choices:
    """Those that start with what was typed, and then the others that have each of its words in them."""
    parts = typed.split()
    found = {key: "" for key in keys if key.isprintable() and all(part in key for part in parts)}
    return Choices(typed, _starting(typed, keys).words | found)


def _about(value: Value) -> str:
    if isinstance(value, UserFunction):
        return value.usage
    return f"{value.dtype} {value.shape}" if isinstance(value, Node) else describe(value)


def _in_string(lead: str, typed: str, names: Mapping[str, Value]) -> Choices:
    if (found := _KEY_OF_NAME.search(lead)) and isinstance(container := names.get(found[1]), io.Container | dict):
        return _containing(typed, _sorted(key for key in container.keys() if isinstance(key, str)))  # noqa: SIM118
    if found := _KEY_OF_FILE.search(lead):
        return _containing(typed, _keys(found[1]))
    return _paths(typed, io.SUFFIXES) if re.search(r"load\s*\(\s*(path\s*=\s*)?$", lead) else Choices("", {})


def _paths(typed: str, suffixes: tuple[str, ...]) -> Choices:
    path, key = io.split_key(typed)
    if key is not None:
        return _containing(key, _keys(path))
    folder, start = os.path.split(path)
    try:
        with os.scandir(io.at_home(os.path.join(folder, "")) or ".") as entries:
            found = [entry.name + ("/" if entry.is_dir() else "") for entry in entries if start or entry.name[0] != "."]
    except (OSError, ValueError):
        found = []
    return _starting(start, _sorted(name for name in found if name.lower().endswith(("/", *suffixes))))


def _keys(path: str) -> dict[str, str]:
    try:
        return _sorted(io.keys_of(io.at_home(path)))
    except TcalcError:
        return {}


def _sorted(words: Iterable[str]) -> dict[str, str]:
    return dict.fromkeys(sorted(words, key=natural_key), "")
