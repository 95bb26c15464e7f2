"""Slow work off the thread that answers keys."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from textual.message_pump import MessagePump

from probe_tui.parsers.errors import describe

T = TypeVar("T")
Cancelled = Callable[[], bool]
_Request = tuple[int, Callable[[Cancelled], Any], Callable[[Any], None], Callable[[str], None]]


class Latest:
    """Runs one request at a time. A newer one replaces any that waits, and a stale result is dropped.

    Textual's thread workers would not do: they cannot be abandoned, so a slow read would hold up `q`.
    """

    def __init__(self, owner: MessagePump) -> None:
        self._owner = owner
        self._lock = threading.Lock()
        self._waiting: _Request | None = None
        self._running = False
        self._serial = self._settled = 0

    @property
    def busy(self) -> bool:
        return self._settled != self._serial

    def submit(
        self, work: Callable[[Cancelled], T], done: Callable[[T], None], failed: Callable[[str], None]
    ) -> None:
        """`work` should ask its argument now and then whether to give up. The others run in the UI thread."""
        with self._lock:
            self._serial += 1
            self._waiting = (self._serial, work, done, failed)
            if not self._running:
                self._running = True
                threading.Thread(target=self._serve, daemon=True).start()

    def cancel(self) -> None:
        with self._lock:
            self._settled = self._serial = self._serial + 1
            self._waiting = None

    def _serve(self) -> None:
        while True:
            with self._lock:
                request, self._waiting = self._waiting, None
                if request is None:
                    self._running = False
                    return
            self._run(*request)

    def _run(
        self,
        serial: int,
        work: Callable[[Cancelled], Any],
        done: Callable[[Any], None],
        failed: Callable[[str], None],
    ) -> None:
        try:
            outcome = work(lambda: serial != self._serial)
        except Exception as error:  # noqa: BLE001 - shown where the result would have been
            done, outcome = failed, describe(error)
        try:
            self._owner.call_later(self._settle, serial, done, outcome)
        except RuntimeError:  # the app has closed
            self.cancel()

    def _settle(self, serial: int, callback: Callable[[Any], None], outcome: Any) -> None:
        if serial == self._serial:
            self._settled = serial
            callback(outcome)
