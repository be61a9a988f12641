"""A batch into one container: `-o 'merged.safetensors:{key}'`.

A header comes before the data, so every item's dtype and shape is found first. The items then fill their own parts of
the one hidden file, from any thread or fork, and it takes the output's place only if all succeed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tcalc import io
from tcalc.batch.item import BatchJob
from tcalc.batch.pairing import Item, Unpaired
from tcalc.errors import TcalcError
from tcalc.io.binary import is_same_file
from tcalc.io.patterns import OutputPattern


def without_kept(items: Sequence[Item], kept: str) -> list[Item]:
    """A key that only the kept file has is no error: it is copied."""

    def is_kept(item: Item) -> bool:
        paths = [path for path, _ in item.sources.values()]
        return isinstance(item.problem, Unpaired) and all(is_same_file(path, kept) for path in paths)

    return [item for item in items if not is_kept(item)]


def in_stored_order(items: Sequence[Item], keys_of: Callable[[str], list[str]]) -> list[Item]:
    """As the first input's container has them, if there is one. A dump of activations so keeps its order."""
    firsts = list(map(_first_source, items))
    if len({path for path, _ in firsts}) != 1 or firsts[0][1] is None:
        return list(items)
    places = {key: place for place, key in enumerate(keys_of(firsts[0][0]))}
    return sorted(items, key=lambda item: places.get(_first_source(item)[1] or "", 0))


def _first_source(item: Item) -> io.Location:
    return next(iter(item.sources.values()), ("", None))


def with_sinks(
    batch: BatchJob,
    items: Sequence[Item],
    patterns: Sequence[OutputPattern],
    outputs: io.Outputs,
    on_problem: Callable[[Item, TcalcError], None],
) -> list[Item] | None:
    """Adds the containers to `outputs`, and gives each item its stores in them. None if some item cannot be run."""
    shared = [number for number, pattern in enumerate(patterns) if pattern.is_shared]
    files: dict[str, dict[str, io.Spec]] = {}
    writers: dict[tuple[str, str], Item] = {}
    failed = False
    for item in items:
        try:
            specs = batch.specs(item, shared)
        except TcalcError as problem:
            on_problem(item, problem)
            failed = True
            continue
        for number, spec in zip(shared, specs, strict=True):
            if (place := _place(item, number)) in writers:
                message = f"two results, of {writers[place].label} and {item.label}, would be {item.outputs[number]}"
                raise TcalcError(message, hint="give each a key of its own")
            writers[place] = item
            files.setdefault(place[0], {})[place[1]] = spec
    if failed:
        return None
    stores = {path: outputs.add(path, specs, batch.request.kept, merges=True) for path, specs in files.items()}
    return [item._replace(sinks={n: stores[_place(item, n)[0]][_place(item, n)[1]] for n in shared}) for item in items]


def _place(item: Item, number: int) -> tuple[str, str]:
    path, key = io.split_key(item.outputs[number])
    return path, key or ""
