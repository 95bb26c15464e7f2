"""Ends a worker that burns CPU inside one call of a library, as libhdf5 does on some damaged files.

Python runs a signal handler only between such calls. So a handler that keeps putting off a deadline is
proof of progress, and the kernel ends the process once it stays away. Both timers count CPU time, which
waiting for slow storage does not use.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

if sys.platform != "win32":
    import resource

STALL_SIGNAL = getattr(signal, "SIGVTALRM", None)  # Windows has no CPU timers
_SECONDS_PER_GB = 10.0  # parsing or sorting all that the process holds is one call too
_TICK_SECONDS = 0.1
_PEAK_MEMORY_PER_GB = 1 << 30 if sys.platform == "darwin" else 1 << 20

_is_running = False


def start(stall_seconds: float) -> None:
    """For the main thread of a worker process."""
    global _is_running
    if STALL_SIGNAL is None:
        return
    _is_running = True

    def put_off_deadline(*_: object) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, stall_seconds + _SECONDS_PER_GB * _peak_gigabytes())

    signal.signal(STALL_SIGNAL, signal.SIG_DFL)
    signal.signal(signal.SIGPROF, put_off_deadline)
    signal.siginterrupt(signal.SIGPROF, False)
    signal.setitimer(signal.ITIMER_PROF, _TICK_SECONDS, _TICK_SECONDS)
    put_off_deadline()


def _peak_gigabytes() -> float:
    """On Linux, the peak that `getrusage` gives starts at the parent's, which may hold a large model."""
    with suppress(OSError), open("/proc/self/status", "rb") as status:  # noqa: PTH123
        for line in status:
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) / _PEAK_MEMORY_PER_GB
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _PEAK_MEMORY_PER_GB


@contextmanager
def paused() -> Iterator[None]:
    """For a call that may rightly take minutes. It does nothing where no watchdog runs."""
    if not _is_running:
        yield
        return
    handler = signal.signal(signal.SIGPROF, signal.SIG_IGN)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    try:
        yield
    finally:
        signal.signal(signal.SIGPROF, handler)
        signal.siginterrupt(signal.SIGPROF, False)
