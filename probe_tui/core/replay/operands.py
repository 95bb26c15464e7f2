"""The arrays on both ends of a replay: the dumped ones, and the result as a lazy array."""

import sys
import threading
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from probe_tui.core.replay.prepare import Prepared
from probe_tui.parsers.errors import DumpError, file_problem
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import Array, ArrayRef, LazyArray, MemoryArray
from probe_tui.parsers.model.recipes import Operand
from probe_tui.parsers.worker.pool import STALL_SECONDS, WorkerPool
from probe_tui.parsers.worker.process import Worker, last_line
from probe_tui.parsers.worker.serve import WorkerError


def load(operand: Operand) -> Array:
    """The file must have the shape that was checked against the size limit."""
    dtype = numpy_dtype(operand.dtype)
    if operand.array is None:
        return np.zeros(operand.shape, dtype)  # it is empty
    try:
        array = operand.array.resolve()
        if array.shape != operand.shape:
            raise DumpError(f"its file has shape {list(array.shape)}, not {list(operand.shape)}")
        return np.asarray(array.load()).astype(dtype, copy=False)
    except (OSError, DumpError) as error:
        raise DumpError(f"{operand.name}: {file_problem(error)}") from None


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
