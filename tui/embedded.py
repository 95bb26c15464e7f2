"""Runs the explorer inside someone else's program, which goes on afterwards."""

import asyncio
import copy
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from probe_tui.core.engine.scan import Scan
from probe_tui.parsers.errors import ProbeError
from probe_tui.tui.launch import Hosted, run_explorer


def explore_finished(scan: Scan) -> None:
    # A notebook's kernel replaces sys.stdout, and may still have its server's terminal behind that.
    streams = (sys.stdout, sys.__stdout__, sys.__stdin__)
    if not all(stream and not stream.closed and stream.isatty() for stream in streams):
        raise ProbeError("explore() needs a terminal; use print(comparison.report()), or run pytest with -s")
    if threading.current_thread() is not threading.main_thread():
        raise ProbeError("explore() must be called from the main thread, which gets the terminal's signals")
    shown = copy.copy(scan)
    shown.live = True  # for the scans that a change of tolerance starts
    sys.stdout.flush()
    with _signals_kept(), _own_loop() as loop:
        run_explorer(Hosted(shown), loop)


@contextmanager
def _signals_kept() -> Iterator[None]:
    """Textual installs handlers, and removes none."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)


@contextmanager
def _own_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """A debugger may have stopped inside a coroutine, whose loop waits meanwhile."""
    outer, loop = asyncio._get_running_loop(), asyncio.new_event_loop()
    task = outer and asyncio.current_task(outer)
    if outer and task:
        asyncio._leave_task(outer, task)
    asyncio._set_running_loop(None)
    try:
        yield loop
    finally:
        for left in asyncio.all_tasks(loop):
            left.cancel()
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
        asyncio._set_running_loop(outer)
        if outer and task:
            asyncio._enter_task(outer, task)
