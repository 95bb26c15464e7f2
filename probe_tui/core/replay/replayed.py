"""The result of a replay as a lazy array, which is golden's side of its row."""

import sys
import threading
from dataclasses import dataclass
from functools import cache, partial

from probe_tui.core.replay.prepare import Prepared
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import ArrayRef, LazyArray, MemoryArray
from probe_tui.parsers.worker.pool import STALL_SECONDS, WorkerPool
from probe_tui.parsers.worker.process import Worker, last_line
from probe_tui.parsers.worker.serve import WorkerError


@dataclass
class Replayed(ArrayRef):
    """One output of a call, computed whenever it is resolved."""

    call: Prepared
    output: int

    def resolve(self) -> LazyArray:
        if "torch" in sys.modules or threading.current_thread() is threading.main_thread():
            return self._compute()
        # A pane is asking, and importing torch here would stall the screen.
        try:
            result: LazyArray | DumpError = _pane_worker().submit(self._compute_or_fail).result()
        except WorkerError as error:
            raise DumpError(last_line(error)) from None
        if isinstance(result, DumpError):
            raise result
        return result

    def _compute_or_fail(self) -> LazyArray | DumpError:
        try:
            return self._compute()
        except DumpError as error:
            return error

    def _compute(self) -> LazyArray:
        from probe_tui.core.replay.execute import execute

        return MemoryArray(execute(self.call)[self.output])


@cache
def _pane_worker() -> WorkerPool:
    """It ends with this process."""
    return WorkerPool(1, partial(Worker, __name__, STALL_SECONDS))
