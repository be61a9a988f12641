"""What `value[index]` means, for tensors, sequences and mappings."""

from __future__ import annotations

from tcalc.errors import DTypeError, TcalcError, blaming, shorten, suggest
from tcalc.graph.node import Node
from tcalc.interpreter.checkpoint import Checkpoint
from tcalc.interpreter.library.host import Host
from tcalc.interpreter.library.loading import by_label
from tcalc.interpreter.ownership import Operation, adopted
from tcalc.interpreter.sequences import KEYED, as_key, built, is_list, own_items
from tcalc.interpreter.values import Value, as_tensor, describe, from_stored, is_number, mutables_in, whole_number
from tcalc.io import Container
from tcalc.libraries.mutable import NUMPY, Mutable, Sharing
from tcalc.ops.registry import Context
from tcalc.ops.shape.indexing import Item, indexed, taken_by
from tcalc.ops.shape.views import as_slices


def subscript(owner: Value, index: tuple[Value, ...], host: Host) -> Value:
    """An error names the owner as operand 0, and the items of the index from 1 on."""
    is_item = len(index) == 1 and (isinstance(index[0], slice) or is_number(index[0]))
    if not (isinstance(owner, (*KEYED, tuple, str)) or (is_item and (isinstance(owner, range) or is_list(owner)))):
        return _of_tensor(owner, index, host)
    with blaming(*range(1, len(index) + 1)):
        key = index[0] if len(index) == 1 else index
        if isinstance(owner, dict):
            if (key := as_key(key, host)) not in owner:
                raise TcalcError(f"the dict has no key {shorten(repr(key))}", hint=suggest(str(key), map(str, owner)))
            return owner[key]
        if isinstance(owner, Container | Checkpoint):
            return _member(owner, key, host)
        taken = taken_by(plain_index(key, host), len(owner), "a string" if isinstance(owner, str) else describe(owner))
        if not isinstance(key, slice):
            return own_items(owner)[taken.start]
        part = owner[as_slices((taken,))[0] if taken else slice(0)]
        return built(part) if isinstance(owner, list) else part


def _member(owner: Container | Checkpoint, key: Value, host: Host) -> Value:
    if not isinstance(key, str):
        raise DTypeError(f"a container is indexed by a key in quotes, not {describe(key)}")
    if isinstance(owner, Container):
        return adopted(from_stored(owner.get(key)), host.libraries)
    return owner.tensors.get(key) or owner.hand_out(key, _member(owner.file, key, host))


def _of_tensor(owner: Value, index: tuple[Value, ...], host: Host) -> Value:
    operation = Operation(host.libraries, mutables_in([owner]))
    with blaming(0):
        x = as_tensor(owner)
    if len(index) == 1 and isinstance(index[0], str):
        with blaming(1):
            return operation.result(by_label(x, index[0]), Sharing.VIEW)
    items = tensor_index(index, host)
    part = indexed(x, items, host)
    is_view = isinstance(owner, Mutable) and is_basic(items) and bool(part.shape or owner.library != NUMPY)
    # To NumPy, an array without axes is an array all the same.
    is_view &= operation.library != NUMPY or all(x.is_scalar for x in mutables_in(index))
    is_regular = is_basic(items[1:])
    return operation.result(part, Sharing.VIEW if is_view else Sharing.COPY, is_regular=is_regular)


def is_basic(items: list[Item]) -> bool:
    """Whether the part is a view."""
    return not any(isinstance(item, Node) and (item.shape or item.dtype.kind == "b") for item in items)


def plain_index(index: Value, context: Context) -> int | slice:
    if not isinstance(index, slice):
        return whole_number(index, context)
    return slice(*(None if n is None else whole_number(n, context) for n in (index.start, index.stop, index.step)))


def tensor_index(index: tuple[Value, ...], context: Host) -> list[Item]:
    items = []
    for place, item in enumerate(index, 1):
        with blaming(place):
            items.append(_as_item(item, context))
    return items


def _as_item(item: Value, context: Host) -> Item:
    if item is None or item is ...:
        return item
    if isinstance(item, str):
        hint = "a container that holds one tensor stands for that tensor"
        raise DTypeError(f"a tensor has no keys, so {describe(item)} cannot index it", hint=hint)
    if isinstance(item, slice):
        return context.moving(item) or plain_index(item, context)
    if (x := as_tensor(item)).dtype.kind == "c":
        raise DTypeError("an index must be a whole number, not a complex one")
    if x.dtype.bare and not x.shape and x.dtype.kind != "b":
        return context.moving(x) or plain_index(x, context)
    return x
