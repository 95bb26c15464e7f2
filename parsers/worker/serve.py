"""The loop of a worker process: pickled calls in on stdin, their outcomes out on stdout."""

import contextlib
import gc
import os
import pickle
import queue
import struct
import threading
import traceback
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import IO, Any

from probe_tui.parsers.errors import FatalError, as_fatal
from probe_tui.parsers.worker import watchdog

OUT_OF_MEMORY = 12  # the exit status of a worker that has no room left to say so
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_NICENESS = 10  # the explorer, and other people on a login node, go first
_LENGTH = struct.Struct("<Q")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's malloc.h


class WorkerError(Exception):
    """A call did not finish. The last line of the message says why."""


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(_LENGTH.pack(len(message)))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    header = pipe.read(_LENGTH.size)
    if len(header) == _LENGTH.size:
        (length,) = _LENGTH.unpack(header)
        if len(message := pipe.read(length)) == length:
            return message
    raise EOFError


def portable(error: Exception) -> FatalError | WorkerError:
    """The error that is being handled, in a form that can be pickled and raised in another process."""
    return as_fatal(error) or WorkerError(traceback.format_exc())


def make_call(message: bytes) -> Any:
    function, arguments, keywords = pickle.loads(message)
    return function(*arguments, **keywords)


def serve(module: str, stall_seconds: float) -> None:
    """Imports `module` in advance. The first outcome tells whether that, and all of the start, went well."""
    os.nice(_NICENESS)
    os.environ.update(ONE_THREAD)
    outcomes = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not garble the outcomes
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def prepare() -> None:
        threading.Thread(target=_listen, args=(calls,), daemon=True).start()
        keep_freed_memory()
        gc.disable()  # importing makes many objects and no garbage
        import_module(module)
        gc.freeze()
        gc.enable()
        watchdog.start(stall_seconds)

    _answer(prepare, outcomes)
    while True:
        _answer(partial(make_call, calls.get()), outcomes)


def keep_freed_memory() -> None:
    """Or glibc hands each chunk's temporaries back to the kernel, and faults them in again."""
    with contextlib.suppress(ImportError, AttributeError):  # another C library
        import ctypes

        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_TRIM_THRESHOLD, 1 << 25)
        set_option(_M_MMAP_THRESHOLD, 1 << 22)


def _answer(call: Callable[[], Any], outcomes: IO[bytes]) -> None:
    try:
        outcome = True, call()
    except Exception as error:  # noqa: BLE001 - handed to the caller
        outcome = False, portable(error)
    try:
        # Straight into the pipe, so that a large result is unpacked while it is packed.
        pickle.dump(outcome, outcomes, pickle.HIGHEST_PROTOCOL)
        outcomes.flush()
    except Exception as error:  # noqa: BLE001 - half a result cannot be taken back
        _exit_after(error)


def _listen(calls: "queue.SimpleQueue[bytes]") -> None:
    """Ends the process when the pipe closes, even in mid-job: the parent is gone, however it went."""
    try:
        pipe = os.fdopen(0, "rb", closefd=False)
        while True:
            calls.put(_receive(pipe))
    except (EOFError, OSError, MemoryError) as error:
        _exit_after(error)


def _exit_after(error: Exception) -> None:
    os._exit(OUT_OF_MEMORY if isinstance(error, MemoryError) else 1)
