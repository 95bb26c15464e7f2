"""How much memory is left. Linux ends a process that takes more, with no error to catch."""

import math
import re
from contextlib import suppress
from pathlib import Path


def free_memory(meminfo: Path = Path("/proc/meminfo"), cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    """In bytes. Infinite where the system does not tell."""
    free = math.inf
    with suppress(OSError):
        if found := re.search(r"MemAvailable: *(\d+) kB", meminfo.read_text()):
            free = int(found[1]) << 10
    folders = [cgroup]
    with suppress(OSError):
        own = cgroup / Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip()
        folders += [folder for folder in (own, *own.parents) if cgroup in folder.parents]
    for folder in folders:
        with suppress(OSError, ValueError):  # no such file, or "max"
            limit = int((folder / "memory.max").read_text())
            # Without the cached files, which the system gives back.
            if used := re.search(r"^anon (\d+)", (folder / "memory.stat").read_text(), re.MULTILINE):
                free = min(free, limit - int(used[1]))
    return free
