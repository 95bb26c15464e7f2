"""Reads what lies in an HDF5 file's global heap, such as strings of varying length, in another process.

One flipped bit there can make libhdf5 loop for ever, and nothing stops that but the end of the process.
"""

import atexit
import os
import pickle
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from probe_tui.parsers.containers.hdf5_files import open_hdf5, plain_errors
from probe_tui.parsers.errors import DumpError, MachineError, TransientError
from probe_tui.parsers.worker.process import Worker, WorkerKilled, WorkerStalled, last_line
from probe_tui.parsers.worker.serve import WorkerError

T = TypeVar("T")

STALL_SECONDS = 3.0  # of CPU time; a sound read takes a small part of that
_ENDLESS = "damaged HDF5 data (reading its strings used the CPU without progress, and was stopped)"

_lock = threading.Lock()
_workers: dict[int, Worker] = {}  # by process id: a forked child must not share its parent's
_endless_files: set[tuple[str, int, int]] = set()  # each of a file's datasets would take as long to find out


def read_isolated(path: str, read: Callable[..., T], *arguments: Any) -> T:
    """The result of `read(file, *arguments)`, all of which must be picklable."""
    status = os.stat(path)  # noqa: PTH116
    version = path, status.st_ino, status.st_ctime_ns
    call = pickle.dumps((_open_and_read, (os.path.abspath(path), read, arguments), {}))  # noqa: PTH100
    with _lock:
        if version in _endless_files:
            raise TransientError(_ENDLESS)
        try:
            outcome: T | DumpError | OSError = _worker().call(call)
        except WorkerStalled:
            _endless_files.add(version)
            raise TransientError(_ENDLESS) from None
        except WorkerKilled as error:
            raise MachineError(str(error)) from None
        except WorkerError as error:
            raise TransientError(f"its HDF5 strings cannot be read: {last_line(error)}") from None
    if isinstance(outcome, DumpError | OSError):
        raise outcome
    return outcome


def _worker() -> Worker:
    if os.getpid() not in _workers or _workers[os.getpid()].is_closed:
        _workers[os.getpid()] = Worker("h5py", STALL_SECONDS)
    return _workers[os.getpid()]


@atexit.register
def _close_worker() -> None:
    if worker := _workers.pop(os.getpid(), None):
        worker.close()


def _open_and_read(path: str, read: Callable[..., T], arguments: tuple[Any, ...]) -> T | DumpError | OSError:
    try:
        with plain_errors(), open_hdf5(path) as file:
            return read(file, *arguments)
    except (DumpError, OSError) as error:
        return error
