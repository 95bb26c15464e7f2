"""The loop of a worker process: pickled calls in on stdin, their outcomes out on stdout."""

import os
import pickle
import queue
import struct
import sys
import threading
import traceback
from importlib import import_module
from typing import IO

_NICENESS = 10  # the explorer, and other people on a login node, go first
_LENGTH = struct.Struct("<Q")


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


def preload() -> None:
    import_module("probe_tui.core.run.jobs")


def serve() -> None:
    os.nice(_NICENESS)
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not garble the results
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(calls,), daemon=True).start()
    preload()
    while True:
        message = calls.get()
        try:
            function, arguments, keywords = pickle.loads(message)
            outcome = True, function(*arguments, **keywords)
        except Exception:  # noqa: BLE001 - handed to the caller
            outcome = False, traceback.format_exc()
        try:
            # Straight into the pipe, so that a large result is unpacked while it is packed.
            pickle.dump(outcome, results, pickle.HIGHEST_PROTOCOL)
            results.flush()
        except Exception:  # noqa: BLE001 - half a result cannot be taken back
            os._exit(1)
        del outcome


def _listen(calls: "queue.SimpleQueue[bytes]") -> None:
    """Ends the process when the pipe closes, even in mid-job: the parent is gone, however it went."""
    try:
        while True:
            calls.put(_receive(sys.stdin.buffer))
    except (EOFError, OSError):
        os._exit(0)
