"""A copy of this process in place of a new interpreter, which would make all the imports again."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.005


def can_fork() -> bool:
    """A lock that another thread holds, also one of a library's, would stay locked in the copy.

    macOS's own libraries are never safe there.
    """
    try:
        return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1  # noqa: PTH208
    except OSError:
        return False


class Fork:
    """Calls `run` in the copy, with pipes for stdin and stdout. It has what a worker needs of a `Popen`."""

    def __init__(self, run: Callable[[], object]) -> None:
        with contextlib.ExitStack() as its_ends, contextlib.ExitStack() as our_ends:
            its_stdin, ours = os.pipe()
            its_ends.callback(os.close, its_stdin)
            self.stdin = our_ends.enter_context(os.fdopen(ours, "wb"))
            ours, its_stdout = os.pipe()
            its_ends.callback(os.close, its_stdout)
            self.stdout = our_ends.enter_context(os.fdopen(ours, "rb"))
            self._pid = os.fork()
            if not self._pid:
                try:
                    signal.signal(signal.SIGINT, signal.SIG_IGN)
                    _keep_only(its_stdin, its_stdout)
                    run()
                finally:
                    os._exit(1)  # the callers above, and the exit handlers, are the parent's
            our_ends.pop_all()
        self._status: int | None = None
        self._lock = threading.Lock()  # once it is reaped, its id may be another process's

    def kill(self) -> None:
        with self._lock:
            if self._reap(os.WNOHANG) is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGKILL)

    def wait(self, timeout: float | None = None) -> int:
        """Returns its exit status, or minus the signal that ended it."""
        end = time.monotonic() + (timeout or 0)
        while True:
            with self._lock:
                if (status := self._reap(0 if timeout is None else os.WNOHANG)) is not None:
                    return status
            if time.monotonic() > end:
                raise subprocess.TimeoutExpired("worker", timeout or 0)
            time.sleep(_POLL_SECONDS)

    def _reap(self, options: int) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self._pid, options)
                self._status = os.waitstatus_to_exitcode(status) if pid else None
            except ChildProcessError:  # SIGCHLD is ignored, so the system has kept no status
                self._status = 0
        return self._status


def _keep_only(stdin: int, stdout: int) -> None:
    """A pipe ends only when all its writers have closed it: another worker's, or the command's own stdout."""
    os.dup2(stdin, 0)
    os.dup2(stdout, 1)
    os.close(stdin)  # which leaves room to open the next two
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)  # noqa: PTH208
