"""How programs are run."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from tcalc.errors import TcalcError

ENGINES = ("numpy", "cupy")
JIT_MODES = ("auto", "always", "never")
# In additions of one element: NumPy takes about as long for this many as the compiler does for a kernel.
_WORTH_COMPILING = 10**8
# Kernels stay on disk, so far less pays over later runs. A build grows with the ops, so there must be many elements.
_WORTH_KEEPING, _MANY_ELEMENTS = 1 << 22, 1 << 18
AMPLE_MEMORY = 1 << 28
"""With this much, a run has its usual tiles and shortcuts, and so its usual bits."""
_MIDDLING = 1 << 15
"""From this many elements a kernel saves more than it costs to call."""


class Settings(NamedTuple):
    engine: str = "numpy"
    jit: str = "auto"
    threads: int | None = None
    memory: int | None = None
    """In bytes."""
    cluster: str | None = None
    runs: int = 1
    """How often a program is expected to run, which decides whether compiling it pays."""
    is_called_again: bool = False
    """Whether it is likely to be, as a program from Python is. Then middling tensors are worth a kernel too."""
    tile: int | None = None
    """Elements in a tile. Setting it forces the tiled path on small inputs too, which is how tests reach the edges."""
    progress: Callable[[float, int], None] | None = None
    """Called from any thread with the share of a run that is done and the bytes that it has moved."""
    needs_compiler: bool = False
    """Whether a kernel that fails to compile is an error even under `auto`, as on a cluster's workers."""

    def checked(self) -> Settings:
        for name, value, choices in (("engine", self.engine, ENGINES), ("jit", self.jit, JIT_MODES)):
            if value not in choices:
                raise TcalcError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        if self.threads is not None and not (isinstance(self.threads, int) and self.threads > 0):
            raise TcalcError(f"threads must be a whole number above 0, not {self.threads!r}")
        if self.cluster and self.engine != "numpy":
            raise TcalcError("a cluster runs the numpy engine only")
        return self

    def compiles(self, work: int, size: int) -> bool:
        """Whether to compile that many additions' worth of work, on tensors of up to `size` elements.

        The state of the cache has no say, so that a program gives the same bits every time.
        """
        pays = work * self.runs >= _WORTH_COMPILING or (work >= _WORTH_KEEPING and size >= _MANY_ELEMENTS)
        pays = pays or (self.is_called_again and size >= _MIDDLING)
        return self.jit == "always" or (self.jit == "auto" and pays)

    @property
    def is_on_cpu(self) -> bool:
        return self.engine == "numpy"

    @property
    def takes_shortcuts(self) -> bool:
        """Whether ops go by their rule `on_cpu`, which may hold whole tensors."""
        return self.is_on_cpu and (self.memory or AMPLE_MEMORY) >= AMPLE_MEMORY

    @property
    def thread_count(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.threads or cores or 1
