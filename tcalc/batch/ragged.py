"""One job for small items whose lengths differ: see `tcalc.engine.resizable`."""

from __future__ import annotations

from collections.abc import Sequence

from tcalc.engine.resizable import LARGEST_RESIZED, Resizable
from tcalc.errors import TcalcError
from tcalc.graph.node import Node
from tcalc.job import Job
from tcalc.storage import Store


class RaggedJob:
    """A `job` that was interpreted on the inputs of `steps`. It raises if the job needs to know their lengths."""

    def __init__(self, job: Job, steps: Resizable) -> None:
        # Delivering a bare integer, a sparse result or a verdict takes more than its elements.
        is_plain = all(isinstance(result, Node) and not result.dtype.is_bare_int for result in job.results.values())
        if not is_plain or job.has_verdicts or any(store.was_read for store in steps.stores):
            raise TcalcError("this job needs to know its lengths")
        steps.add(job.program)
        self._job, self._steps = job, steps

    def computed(self, inputs: Sequence[Store]) -> Job | None:
        """A job that has only to deliver. None if these lengths need another, which also words any error."""
        if any(store.layout.size > LARGEST_RESIZED for store in inputs):
            return None
        try:
            values = self._steps.run([store.load() for store in inputs], [])
        except TcalcError:
            return None
        return None if values is None else self._job.with_values(values)
