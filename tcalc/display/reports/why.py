"""What `--why` says."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tcalc.diagnose.why.blame import Blame, Culprit, blame
from tcalc.display.tensors.plain import source_texts
from tcalc.dtypes import Array, numeric
from tcalc.errors import TcalcError, printable, quote, shorten
from tcalc.interpreter import Evaluated
from tcalc.session import Result, Session


def why_text(session: Session, results: Mapping[str, Result], statements: Sequence[Evaluated] = ()) -> str:
    return blame_text(blame(session, results, statements), results)


def blame_text(found: Sequence[Blame], results: Mapping[str, Result]) -> str:
    if not found:
        return f"there is no NaN or inf in {' or '.join(map(_result_name, results))}"
    return "\n".join(line for each in found for line in _lines(each))


def nan_note(session: Session, results: Mapping[str, Result], statements: Sequence[Evaluated] = ()) -> str | None:
    """For results that hold a NaN. Nobody asked, so there is no note where the search itself fails."""
    try:
        found = blame(session, results, statements, nan_only=True)
    except TcalcError:
        return None
    return "\n".join(_lines(found[0])) if found and found[0].chain[-1].held_by is None else None


def _result_name(name: str) -> str:
    return "the result" if name == "out" else printable(name)


def _lines(found: Blame) -> Iterator[str]:
    *causes, last = found.chain
    causes = [cause for cause in causes if cause.held_by != ""]  # An inf that was typed needs no introduction.
    for cause in causes:
        yield from _describe(cause, "", "")
    yield from _describe(last, "then " if causes else "", f", which reaches {_result_name(found.result)}")


def _describe(culprit: Culprit, opening: str, ending: str) -> Iterator[str]:
    what = "a NaN" if np.isnan(numeric(culprit.value)) else _text(culprit.value)
    place = f" at {list(culprit.at)}{' of the sparse tensor' * culprit.is_sparse}" if culprit.at else ""
    origin = culprit.origin
    if culprit.held_by:
        yield f"the input {printable(culprit.held_by)} held {what}{place}{ending}"
        return
    if culprit.held_by is not None:
        yield f"an input held {what}{place}{ending}"
    else:
        subject = f"{'the gradient of ' * origin.backward}{origin.function}" if origin else "finishing a gradient"
        yield f"{opening}{subject} made {what}{' of it' * bool(np.isfinite(numeric(culprit.value)))}{place}{ending}"
    yield from quote([origin.span] if origin else [])
    yield from dict.fromkeys(line for operand in culprit.operands for line in _operand_lines(*operand))
    if culprit.too_large:
        yield f"  {_text(culprit.too_large[0])} is too large for {culprit.too_large[1]}"


def _operand_lines(label: str, values: Sequence[Array]) -> Iterator[str]:
    texts = list(dict.fromkeys(map(_text, values)))
    if texts != [label]:
        relation = "ranges from" if len(texts) > 1 else "is all" if len(values) > 1 else "is"
        yield f"  {printable(shorten(' '.join(label.split())))} {relation} {' to '.join(texts) or 'empty'}"


def _text(value: Array) -> str:
    return source_texts(value)[0]
