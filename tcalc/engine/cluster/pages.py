"""Giving each page of a file one writer.

A network file system caches pages and writes them back whole, so of two machines that write to one page, the later
undoes the earlier. A task therefore writes only the pages that it fills, and hands the rest back to the client.
"""

from __future__ import annotations

from collections.abc import Iterator

from tcalc.storage import OpenFile

PAGE = 1 << 16
"""The largest page of common processors, and a multiple of the others."""

PageFragment = tuple[int, bytes]
"""A position in a file, and what belongs there."""


class PageWriter(OpenFile):
    """Stands in for a file, and holds back one task's writes until `write_pages`. They must not overlap."""

    def __init__(self, file: OpenFile) -> None:
        super().__init__(file.path, label=file.label, writable=True)
        self._pieces: list[PageFragment] = []

    def write_from(self, position: int, buffer: memoryview) -> None:
        self._pieces.append((position, bytes(buffer)))

    def write_pages(self) -> list[PageFragment]:
        """Writes the pages that are complete, and returns what is left."""
        left = []
        for start, data in _joined(self._pieces):
            first, last = -start % PAGE, len(data) - (start + len(data)) % PAGE
            if first < last:
                super().write_from(start + first, memoryview(data)[first:last])
                left += [(start, data[:first]), (start + last, data[last:])]
            else:
                left.append((start, data))
        self.flush()
        return [(start, data) for start, data in left if data]


def _joined(pieces: list[PageFragment]) -> Iterator[PageFragment]:
    """Pieces that touch, as one."""
    start = end = 0
    run: list[bytes] = []
    for position, data in sorted(pieces):
        if position != end:
            yield start, b"".join(run)
            start, run = position, []
        run.append(data)
        end = position + len(data)
    yield start, b"".join(run)
