"""The optional C extension, which measures floats of 16 and 32 bits. Without it NumPy does the same."""

import os
from functools import cache
from typing import Any

import numpy as np

_INTERFACE = 1  # as in native/module.c
_VARIABLE = "PROBE_TUI_LOOP"
_TYPES = {"float32": 0, "bfloat16": 1, "float16": 2}

try:
    from probe_tui.core.measure import _loop as loop
except ImportError:
    _ABSENT = "the C extension is not built"
else:
    _ABSENT = "" if loop.INTERFACE == _INTERFACE else "the C extension is out of date; install again"

__all__ = ["choose", "describe", "is_used", "loop", "type_of"]

is_used = False
_description = ""


def choose(wanted: str) -> None:
    """`numpy`; `baseline` for C without the instructions that only some CPUs have; or else the fastest."""
    global is_used, _description
    is_used = wanted != "numpy" and not _ABSENT
    if is_used:
        _description = f"C loop, {loop.choose(wanted == 'baseline')}"
    else:
        _description = f"NumPy loop; {_ABSENT or f'{_VARIABLE} asks for it'}"


def describe() -> str:
    return _description


@cache
def type_of(dtype: np.dtype[Any]) -> int | None:
    """The C loop's number for a dtype, if it takes that one."""
    return _TYPES.get(dtype.name) if dtype.isnative else None


choose(os.environ.get(_VARIABLE, ""))
