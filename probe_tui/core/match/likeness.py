"""How alike two tensors are, by their shapes and by a few of their elements."""

import math

import numpy as np

from probe_tui.core.match.module_shapes import merges_axes
from probe_tui.parsers.errors import unless_unreadable
from probe_tui.parsers.model.dtypes import is_float, widen
from probe_tui.parsers.model.lazy import Array, ArrayRef
from probe_tui.parsers.model.slots import Slot

_SAMPLE_ELEMENTS = 1 << 12
_HUGE = 1e30


class Likeness:
    """Reads each array once, and only when asked for a distance."""

    def __init__(self) -> None:
        self._samples: dict[int, Array | None] = {}  # by the id of an array, which its block keeps alive

    @staticmethod
    def fits(first: Slot, second: Slot) -> bool:
        if first.shape is None or second.shape is None:
            return False
        return is_float(first.dtype) == is_float(second.dtype) and merges_axes(first.shape, second.shape)

    def distance(self, first: Slot, second: Slot) -> float:
        """The relative error of their first elements; infinite if one has none."""
        ours, theirs = self._sample(first.array), self._sample(second.array)
        if ours is None or theirs is None or len(ours) != len(theirs):
            return math.inf
        return float(np.linalg.norm(theirs - ours)) / max(float(np.linalg.norm(ours)), 1 / _HUGE)

    def _sample(self, ref: ArrayRef | None) -> Array | None:
        if ref is not None and id(ref) not in self._samples:
            self._samples[id(ref)] = None
            with unless_unreadable():
                array = ref.resolve()
                if array.size and array.dtype.kind not in "USO":
                    values = np.real(widen(next(array.chunks(_SAMPLE_ELEMENTS)))).astype(np.float64)
                    self._samples[id(ref)] = np.nan_to_num(values).clip(-_HUGE, _HUGE)
        return self._samples.get(id(ref))
