"""Which tensor of got is compared with which of ref."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tcalc.diagnose.diff.comparison import Comparison
from tcalc.diagnose.sources import Entry, Source
from tcalc.errors import Notify, TcalcError, printable, shorten
from tcalc.io.container import listing
from tcalc.io.patterns import names_in

_NUMBER = re.compile("[0-9]+")
_SUBLAYER = re.compile("[0-9]+[./][^0-9]")


class Pair(NamedTuple):
    name: str
    got: Entry | None
    ref: Entry | None


def paired(got: Source, ref: Source) -> list[Pair]:
    """By name, or else by a stem that each side has once; under two patterns, by what those match.

    A lone tensor needs no name. The pairs are in the order of ref.
    """
    if not got.entries and not ref.entries:
        raise TcalcError(f"there is nothing to compare: {got.path} and {ref.path} hold no tensors")
    if "tensor" in (got.kind, ref.kind):
        got, ref = (side._replace(entries=_required(side.entries) or side.entries) for side in (got, ref))
        for side in (got, ref):
            if len(side.entries) != 1:
                name = shorten(side.entries[0].name) if side.entries else ""
                message = f"cannot compare one tensor with {side.path}, which holds {len(side.entries):,}"
                raise TcalcError(message, hint=f"name one, as in {side.naming(name)}" if name else "")
        return [Pair(got.entries[0].name, got.entries[0], ref.entries[0])]
    if got.kind == ref.kind == "pattern":
        if set(names_in(got.path)) != set(names_in(ref.path)):
            raise TcalcError(f"{got.path} and {ref.path} must have the same names in braces, which pair their tensors")
        got, ref = _without_sublayers(got, ref), _without_sublayers(ref, got)
        partners = {entry.matched: entry for entry in got.entries}
        pairs = [(partners.pop(entry.matched, None), entry) for entry in ref.entries]
    else:
        pairs = _by_name(got.entries, ref.entries)
        # A picture beside `act.npy` must not keep that from meeting `act.csv`.
        first = {e.name: mine for mine, e in _by_name(_required(got.entries), _required(ref.entries)) if mine}
        used = {mine.name for mine in first.values()}
        pairs = [(first.get(e.name) or (mine if mine and mine.name not in used else None), e) for mine, e in pairs]
    taken = {mine.name for mine, _ in pairs if mine}
    found = [Pair((mine or theirs).name, mine, theirs) for mine, theirs in pairs]
    found += [Pair(entry.name, entry, None) for entry in got.entries if entry.name not in taken]
    # One pattern selects tensors on both sides.
    if (got.kind == "pattern") != (ref.kind == "pattern"):
        return [pair for pair in found if (pair.got if got.kind == "pattern" else pair.ref)]
    return found


def _without_sublayers(side: Source, other: Source) -> Source:
    """`layers.{i}` also matches `layers.0.mlp`, which is not meant where `{i}` is always a number on the other side."""
    columns = zip(*(entry.matched for entry in other.entries), strict=False)
    numbered = [at for at, values in enumerate(columns) if all(map(_NUMBER.fullmatch, values))]

    def is_sublayer(entry: Entry) -> bool:
        return any(at in numbered and _SUBLAYER.match(value) for at, value in enumerate(entry.matched))

    return side._replace(entries=[entry for entry in side.entries if not is_sublayer(entry)] or side.entries)


def _required(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.optional_file]


def without_lone_files(pairs: Sequence[Pair], notify: Notify) -> list[Pair]:
    """Leaves out each optional file none of whose tensors has a partner."""
    files = [{entry.optional_file for entry in pair[1:] if entry} for pair in pairs]
    partnered = {"", *(file for pair, some in zip(pairs, files, strict=True) if pair.got and pair.ref for file in some)}
    if lone := sorted(set().union(*files) - partnered):
        notify(printable(f"skipping what has no partner: {listing(lone)}"))
    if not (kept := [pair for pair, some in zip(pairs, files, strict=True) if some <= partnered]):
        raise TcalcError("there is nothing to compare: no file has a partner")
    return kept


def _by_name(got: Sequence[Entry], ref: Sequence[Entry]) -> list[tuple[Entry | None, Entry]]:
    gots, refs = ({entry.name: entry for entry in side} for side in (got, ref))
    got_stems = _by_unique_stem([entry for entry in got if entry.name not in refs])
    ref_stems = _by_unique_stem([entry for entry in ref if entry.name not in gots])
    return [(gots.get(e.name) or (got_stems.get(e.stem) if e.stem in ref_stems else None), e) for e in ref]


def _by_unique_stem(entries: Sequence[Entry]) -> dict[str, Entry]:
    counts = Counter(entry.stem for entry in entries)
    return {entry.stem: entry for entry in entries if counts[entry.stem] == 1}


def renaming(got: Source, ref: Source, results: Sequence[Comparison]) -> tuple[str, str] | None:
    """Where most names are on one side only: two patterns that would pair some, as far as names and shapes tell."""
    mine = {result.name: result.got.shape for result in results if result.got and not result.ref}
    theirs = {result.name: result.ref.shape for result in results if result.ref and not result.got}
    if 2 * len(mine) <= len(got.entries) or 2 * len(theirs) <= len(ref.entries) or "pattern" in (got.kind, ref.kind):
        return None
    keys = _prefixes(list(mine), list(theirs))
    if not keys:
        a = next((name for name in mine if _NUMBER.search(name)), next(iter(mine)))
        b = max(theirs, key=lambda name: (_NUMBER.findall(name)[:1] == _NUMBER.findall(a)[:1], theirs[name] == mine[a]))
        numbered = _NUMBER.search(a) and _NUMBER.search(b)
        keys = (_NUMBER.sub("{i}", a, 1), _NUMBER.sub("{i}", b, 1)) if numbered else (a, b)
    return got.naming(keys[0]), ref.naming(keys[1])


def _prefixes(mine: list[str], theirs: list[str]) -> tuple[str, str] | None:
    """A wrapper around a model puts `module.` or the like before every name."""
    for one, other in itertools.product(_shared_prefixes(mine), _shared_prefixes(theirs)):
        if 2 * len({other + name[len(one) :] for name in mine}.intersection(theirs)) > len(mine):
            return one + "{key}", other + "{key}"
    return None


def _shared_prefixes(names: list[str]) -> list[str]:
    prefixes = ["", *(names[0][: found.end()] for found in re.finditer(r"[\W_]", names[0]))]
    return [prefix for prefix in prefixes if all(name.startswith(prefix) for name in names)]
