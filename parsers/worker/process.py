"""The parent's side of a worker process."""

import contextlib
import pickle
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from probe_tui.parsers.errors import MachineError, as_fatal, describe, raise_if_fatal
from probe_tui.parsers.worker import watchdog
from probe_tui.parsers.worker.forking import Fork, can_fork
from probe_tui.parsers.worker.serve import OUT_OF_MEMORY, WorkerError, send, serve

# The path is replaced before any import: the working folder may be a dump, with a numpy.py in it.
# Ctrl+C is for the parent to handle. A session of its own would see to that too, but Linux shares the CPU
# equally between sessions, whatever their niceness.
_START = (
    "import sys; sys.path[:] = sys.argv[3:]; import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from probe_tui.parsers.worker.serve import serve; serve(sys.argv[1], float(sys.argv[2]))"
)
_PIPE_BYTES = 1 << 20  # each refill of the pipe costs its reader a wait for the interpreter's lock
_PIPE_BROKE = (EOFError, OSError, pickle.UnpicklingError)  # the last if it died in mid-result
_LIMITS = {
    "SIGKILL": "was killed, as happens when memory runs out",
    "SIGXCPU": "used up its CPU time (see ulimit -t)",
}


class WorkerStalled(WorkerError):
    """Its watchdog ended it."""


class WorkerKilled(WorkerError):
    """The system ended it, for want of memory or time."""


class Worker:
    """Starts at once, and imports `module` while its parent goes on. One thread at a time may call it.

    `may_fork` is for a caller that owns its process, and has opened nothing that a copy would go on using.
    """

    def __init__(self, module: str, stall_seconds: float, may_fork: bool = False) -> None:
        try:
            self._process = (
                Fork(partial(serve, module, stall_seconds))
                if may_fork and can_fork()
                else _new_interpreter(module, stall_seconds)
            )
        except OSError as error:
            raise _cannot_start(error) from None
        assert self._process.stdin is not None and self._process.stdout is not None
        self._calls, self._outcomes = self._process.stdin, self._process.stdout
        self._is_ready = False
        self.is_closed = False
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):  # a user's pipes have a quota
                fcntl.fcntl(self._outcomes, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def wait_until_ready(self) -> None:
        """It has read no dump yet, so only the machine can be to blame if it fails."""
        if not self._is_ready:
            try:
                self._exchange(None)
            except (WorkerError, MachineError) as error:
                self.close()
                raise _cannot_start(error) from None
            self._is_ready = True

    def call(self, message: bytes) -> Any:
        """The result of a pickled function, arguments and keywords. Raises WorkerError or FatalError."""
        self.wait_until_ready()
        return self._exchange(message)

    def kill(self) -> None:
        """From any thread. A worker only reads, so nothing is lost."""
        self._process.kill()

    def close(self) -> int:
        """Returns its exit status."""
        self.is_closed = True
        self._process.kill()
        self._outcomes.close()
        with contextlib.suppress(OSError):  # it has not taken all of a call
            self._calls.close()
        return self._process.wait()

    def _exchange(self, message: bytes | None) -> Any:
        try:
            if message is not None:
                send(self._calls, message)
            succeeded, outcome = pickle.load(self._outcomes)
        except _PIPE_BROKE as error:
            # It may close its pipe a moment before it exits, and our kill must not pass for the system's.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            status = self.close()
            raise_if_fatal(error)
            raise _death(status) from None
        except BaseException:  # what is left in the pipe would be taken for the next outcome
            self.close()
            raise
        if not succeeded:
            raise outcome
        return outcome


def _new_interpreter(module: str, stall_seconds: float) -> "subprocess.Popen[bytes]":
    paths = (str(Path(entry).absolute()) for entry in sys.path)
    return subprocess.Popen(
        [sys.executable, "-c", _START, module, str(stall_seconds), *paths],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def _death(status: int) -> WorkerError:
    if -status == watchdog.STALL_SIGNAL:
        return WorkerStalled("reading it used the CPU without progress, and was stopped; it may be damaged")
    name = next((known.name for known in signal.Signals if known == -status), "")
    if name in _LIMITS:
        return WorkerKilled(f"a worker process {_LIMITS[name]}")
    if status == OUT_OF_MEMORY:
        return WorkerKilled("a worker process ran out of memory (see ulimit -v)")
    return WorkerError(f"the worker process died ({name or f'exit status {status}'})")


def _cannot_start(error: Exception) -> MachineError:
    fatal = as_fatal(error)
    cause = fatal.args[0] if fatal else describe(error) if isinstance(error, OSError) else last_line(error)
    return MachineError(f"no worker process can start: {cause}. --jobs 0 needs none")


def last_line(error: BaseException) -> str:
    """The cause of a WorkerError, without its traceback."""
    return str(error).strip().rpartition("\n")[2] or describe(error)
