"""Notices when the run enters compiled code, and hides the recorder until it leaves.

Dynamo thus traces and guards the same torch as without a recorder, and makes the same graphs.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any

from torch.optim import Optimizer

from probe_tui.recording.frames import passed_over, set_skipped
from probe_tui.recording.imports import around_import
from probe_tui.recording.ops import without_op_modes
from probe_tui.recording.patches import lifted

# A compiled function calls this to turn Dynamo on, and again from the same frame to turn it off.
_SWITCH = "_maybe_set_eval_frame"
# The code that runs an optimizer's hooks. It holds no op, and compiled it would drop our hooks.
STEP_WRAPPER = Optimizer.profile_hook_step(lambda: None).__code__


class _Region(threading.local):
    entered_by: FrameType | None = None
    undo: ExitStack


_region = _Region()
_listeners: list[Callable[[], None]] = []
_installed = ExitStack()


@contextmanager
def watching_compiled_code(on_entry: Callable[[], None]) -> Iterator[None]:
    if not _listeners:
        _installed.enter_context(around_import("torch._dynamo", _install))
    _listeners.append(on_entry)
    try:
        yield
    finally:
        _listeners.remove(on_entry)
        if not _listeners:
            _installed.close()


def _install(import_dynamo: Callable[[], None]) -> None:
    with lifted():  # it notes torch's own `Module.__call__` as it is imported
        import_dynamo()
    set_skipped(STEP_WRAPPER, True)
    _installed.callback(set_skipped, STEP_WRAPPER, False)
    home = sys.modules["torch._dynamo.eval_frame"]
    if switch := getattr(home, _SWITCH, None):
        setattr(home, _SWITCH, partial(_switch, switch))
        _installed.callback(setattr, home, _SWITCH, switch)


@passed_over
def _switch(switch: Callable[[Any], Any], callback: Any) -> Any:
    caller = sys._getframe(1)
    if caller is _region.entered_by:
        _region.entered_by = None
        _region.undo.close()
    elif _region.entered_by is None and callback is not None and caller.f_code.co_name != "__enter__":
        for listener in _listeners:
            listener()
        _region.entered_by, _region.undo = caller, ExitStack()
        _region.undo.enter_context(lifted())
        _region.undo.enter_context(without_op_modes())
    return switch(callback)
