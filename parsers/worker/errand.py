"""One call that a copy of this process makes on another core, while this one goes on with its imports."""

import contextlib
import os
import pickle
import threading
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from probe_tui.parsers.worker.forking import Fork, can_fork

T = TypeVar("T")


class Errand(Generic[T]):
    """For a caller that owns its process, and a call that only reads. Leaving the block ends the copy."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._copy: Fork | None = None
        with contextlib.suppress(OSError):  # no room for a process or a pipe
            self._copy = Fork(partial(_send_result, call)) if can_fork() else None

    def __enter__(self) -> "Errand[T]":
        return self

    def __exit__(self, *_: object) -> None:
        if self._copy is not None:
            self._copy.kill()
            self._copy.stdin.close()
            self._copy.stdout.close()
            self._copy.wait()

    def result(self) -> T | None:
        """None if it failed in any way. The caller then makes the call itself, and meets any error there."""
        with contextlib.suppress(Exception):
            result: T | None = None if self._copy is None else pickle.load(self._copy.stdout)
            return result
        return None


def _send_result(call: Callable[[], object]) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a plug-in that prints must not garble the result
    pipe.write(pickle.dumps(call(), pickle.HIGHEST_PROTOCOL))
    pipe.close()


def _end_with_parent() -> None:
    """Nothing is sent on stdin, so the read returns when the parent is gone, however it went."""
    os.read(0, 1)
    os._exit(1)
