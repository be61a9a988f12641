"""How much memory the process may take."""

from __future__ import annotations

import contextlib

_CONTAINER_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "total_rss"),
)


def available_memory() -> int:
    """What this process could still take: the least that the machine, its container and its own limit leave."""
    import psutil

    bounds = [psutil.virtual_memory().available]
    for limit_file, usage_file, field in _CONTAINER_FILES:
        with contextlib.suppress(OSError, ValueError, KeyError), open(limit_file) as limit, open(usage_file) as usage:
            bounds.append(int(limit.read()) - int(dict(line.split() for line in usage)[field]))
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (most := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            bounds.append(most - process.memory_info().vms)
    return max(min(bounds), 0)
