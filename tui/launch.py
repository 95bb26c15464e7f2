"""Runs the explorer on the terminal. As a whole process, it also sets the interpreter up for itself."""

import asyncio
import contextlib
import gc
import signal
import sys
from typing import TYPE_CHECKING

from probe_tui.tui.app import Explorer
from probe_tui.tui.opening import Opening
from probe_tui.tui.streams import print_report

if TYPE_CHECKING:
    from probe_tui.core.engine.scan import Scan

_SWITCH_SECONDS = 0.0005


class Hosted(Explorer):
    """Keeps the error that ended it, for the caller."""

    failure: Exception | None = None

    def _handle_exception(self, error: Exception) -> None:
        self.failure = self.failure or error
        super()._handle_exception(error)


class _Launched(Hosted):
    def on_load(self) -> None:
        """The terminal is about to be taken, and only an orderly exit gives it back."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.call_later, self.exit)

    async def _fill_in(self) -> None:
        # A key waits this long for the scan's threads, at each of its own reads and writes.
        sys.setswitchinterval(_SWITCH_SECONDS)
        await super()._fill_in()
        gc.freeze()
        gc.enable()
        self.scan.start()


def run_explorer(app: Hosted, loop: asyncio.AbstractEventLoop | None = None) -> None:
    # Textual draws on this stream, which `2>errors.txt` sends to a file. Stdout is known to be a terminal.
    stderr, sys.__stderr__ = sys.__stderr__, sys.__stdout__  # type: ignore[misc]
    app.error_console.quiet = True  # the caller reports a failure, without a traceback
    try:
        app.run(loop=loop)
    finally:
        sys.__stderr__ = stderr  # type: ignore[misc]
        if app.filled_in.is_set():
            app.scan.close()
    if app.failure is not None:
        raise app.failure
    if not app.filled_in.is_set():
        return
    from probe_tui.core.report.failure import farewell

    with contextlib.suppress(OSError):  # the terminal may be gone
        print_report(farewell(app.results, app.table.row), None)


def explore(scan: "Scan | Opening", view: str, row_filter: str, at: str | None) -> None:
    app = _Launched(scan, view, row_filter, at)
    run_explorer(app)
    if app.return_code:
        raise SystemExit(2)
