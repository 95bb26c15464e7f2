"""Files of bare elements, as `tofile` and `fwrite` leave them."""

import sys
from dataclasses import dataclass

from probe_tui.parsers.containers.extents import Extent
from probe_tui.parsers.containers.strided import StridedArray
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.dtypes import numpy_dtype
from probe_tui.parsers.model.lazy import LazyArray
from probe_tui.parsers.model.loose import Headerless

ENDINGS = (".bin", ".raw", ".dat")


@dataclass
class HeaderlessFile(Headerless):
    """Taken to be little-endian, as every accelerator is."""

    path: str
    byte_count: int

    def typed(self, dtype: str) -> LazyArray:
        kind = numpy_dtype(dtype)
        count, rest = divmod(self.byte_count, kind.itemsize)
        if rest:
            raise DumpError(f"its {self.byte_count:,} bytes are no whole number of {dtype} elements")
        extent = Extent(self.path, 0, self.byte_count)
        return StridedArray(extent, (count,), kind, (kind.itemsize,), swapped=sys.byteorder != "little")
