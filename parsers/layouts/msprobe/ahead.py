"""Parses a large dump.json in another process, while this one reads the other run's."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from probe_tui.parsers.layouts.msprobe.index import FoldedIndex

if TYPE_CHECKING:
    from concurrent.futures import Future

_LEAST_BYTES = 1 << 25  # less is parsed by the time that a process has started

Ahead = Callable[[], FoldedIndex | None]


@contextmanager
def parsed_ahead(path: Path) -> Iterator[Ahead | None]:
    """Gives a way to its index. Where either is None, the caller parses it, and meets any error there."""
    with ExitStack() as stack:
        ahead = None
        with suppress(OSError, RuntimeError):  # no such file, or no thread to be had
            ahead = _start(path, stack) if path.stat().st_size >= _LEAST_BYTES else None
        yield ahead


def _start(path: Path, stack: ExitStack) -> Ahead:
    from probe_tui.parsers.worker.pool import STALL_SECONDS, WorkerPool  # most runs can start without them
    from probe_tui.parsers.worker.process import Worker

    pool = stack.enter_context(WorkerPool(1, partial(Worker, __name__, STALL_SECONDS)))
    future: Future[FoldedIndex] = pool.submit(FoldedIndex, path)
    began = time.monotonic()

    def take() -> FoldedIndex | None:
        try:
            # On a busy machine it may get no core. Waiting longer than our own side took is a loss.
            return future.result(time.monotonic() - began)
        except Exception:  # noqa: BLE001 - it was only a head start
            return None
        finally:
            pool.shutdown(wait=False)

    return take
