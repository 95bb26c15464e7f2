"""Recognises values that were computed in a narrow float type and saved in a wider one."""

import numpy as np

from probe_tui.parsers.model.dtypes import FLOATS
from probe_tui.parsers.model.lazy import Array

_NARROW = ("bfloat16", "float16", "float32")
_TELLING_VALUES = 16  # ones, masks and small integers fit any type, and prove nothing
_SAMPLE = 256


class MantissaBits:
    """Collects the mantissa bits that any element of a tensor uses."""

    def __init__(self) -> None:
        self._finest = 1.0  # the lowest such bit, as a share of its number
        self._may_be_narrow = True
        self._fractions: set[float] = set()

    def add(self, chunk: Array) -> None:
        if not self._may_be_narrow or chunk.dtype not in (np.float32, np.float64):
            return
        eps, bits = FLOATS[chunk.dtype.name].eps, chunk.view(f"u{chunk.itemsize}")
        for part in (bits[:_TELLING_VALUES], bits):  # most tensors use every bit in their first elements
            used = int(np.bitwise_or.reduce(part))
            self._finest = min(self._finest, (used & -used) * eps or 1.0)
            if self._finest < FLOATS["float16" if chunk.itemsize == 4 else "float32"].eps:
                self._may_be_narrow = False
                return
        if len(self._fractions) < _TELLING_VALUES:
            self._fractions.update(chunk[np.abs(np.rint(chunk) - chunk) > 0][:_SAMPLE].tolist())

    @property
    def narrow_type(self) -> str:
        """Empty if the values need their own dtype, or are too plain to tell."""
        if not self._may_be_narrow or len(self._fractions) < _TELLING_VALUES:
            return ""
        return next((name for name in _NARROW if self._finest == FLOATS[name].eps), "")
