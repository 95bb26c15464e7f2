"""Recognises values that were computed in a narrow float type and saved in a wider one."""

import numpy as np

from probe_tui.parsers.model.dtypes import FLOATS
from probe_tui.parsers.model.lazy import Array

_NARROW = ("bfloat16", "float16", "float32")
_TELLING_VALUES = 16  # ones, masks and small integers fit any type, and prove nothing
_SAMPLE = 256
# By the bytes of a wide type: its eps, and that of the finest type that it may hold.
_EPS = {4: (FLOATS["float32"].eps, FLOATS["float16"].eps), 8: (FLOATS["float64"].eps, FLOATS["float32"].eps)}


class MantissaBits:
    """Collects the mantissa bits that any element of a tensor uses."""

    def __init__(self) -> None:
        self._finest = 1.0  # the lowest such bit, as a share of its number
        self._may_be_narrow = True
        self._fractions: set[float] = set()

    def add(self, chunk: Array) -> None:
        if self._may_be_narrow and chunk.dtype in (np.float32, np.float64):
            bits = chunk.view(f"u{chunk.itemsize}")
            # Most tensors use every bit in their first elements.
            self.take(chunk, int(np.bitwise_or.reduce(bits[:_TELLING_VALUES])), is_whole=True)
            if self._may_be_narrow:
                self.take(chunk, int(np.bitwise_or.reduce(bits)), is_whole=False)

    def take(self, chunk: Array, used: int, is_whole: bool) -> None:
        """Takes a chunk of fp32 or fp64 with the bits that it uses. One that `is_whole` is not searched."""
        if used & 1:  # nearly always
            self._may_be_narrow = False
            return
        eps, finest_narrow = _EPS[chunk.itemsize]
        self._finest = min(self._finest, (used & -used) * eps or 1.0)
        self._may_be_narrow &= self._finest >= finest_narrow
        if self._may_be_narrow and not is_whole and len(self._fractions) < _TELLING_VALUES:
            self._fractions.update(chunk[np.abs(np.rint(chunk) - chunk) > 0][:_SAMPLE].tolist())

    def merge(self, other: "MantissaBits") -> None:
        self._finest = min(self._finest, other._finest)
        self._may_be_narrow &= other._may_be_narrow
        self._fractions |= other._fractions

    @property
    def narrow_type(self) -> str:
        """Empty if the values need their own dtype, or are too plain to tell."""
        if not self._may_be_narrow or len(self._fractions) < _TELLING_VALUES:
            return ""
        return next((name for name in _NARROW if self._finest == FLOATS[name].eps), "")
