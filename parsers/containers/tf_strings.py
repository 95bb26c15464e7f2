"""A checkpoint's string tensor: the lengths, their checksum, then all the bytes."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from probe_tui.parsers.containers import crc32c
from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.limits import MAX_STRING_TENSOR_BYTES, check_expansion
from probe_tui.parsers.containers.protobuf import read_varint
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array, LazyArray, Shape, Window

_CHECKSUM_BYTES = 4


@dataclass
class StringArray(LazyArray):
    """Read whole, since an element's place depends on all before it."""

    extent: Extent
    shape: Shape
    masked_crc: int

    def __post_init__(self) -> None:
        self.dtype = np.dtype(object)
        if self.extent.size > MAX_STRING_TENSOR_BYTES:
            raise DumpError(f"more than {MAX_STRING_TENSOR_BYTES >> 20} MB of strings")
        if self.size > self.extent.size:
            raise DumpError(f"shape {self.shape} does not match its {self.extent.size:,} bytes")
        check_expansion(self.shape, self.dtype.itemsize, self.extent.size)

    def window(self, index: Window) -> Array:
        values: Array = np.empty(self.size, object)
        if self.size:
            values[:] = self._strings()
        values = values.reshape(self.shape)
        return values[index] if index else values

    def _strings(self) -> list[bytes]:
        with self.extent.reader() as read:
            data = read(0, self.extent.size)
        lengths, position = [], 0
        for _ in range(self.size):
            length, position = read_varint(data, position)
            lengths.append(length)
        if position + _CHECKSUM_BYTES + sum(lengths) != len(data):
            raise DumpError("damaged data (the lengths of the strings do not add up)")
        of_lengths = crc32c.extend(0, np.array(lengths, "<u4").tobytes())
        crc32c.check(crc32c.extend(of_lengths, data[position:]), self.masked_crc, "data")
        bounds = accumulate(lengths, initial=position + _CHECKSUM_BYTES)
        return [data[start:stop] for start, stop in pairwise(bounds)]
