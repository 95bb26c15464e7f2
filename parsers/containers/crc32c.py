"""The masked CRC-32C with which TensorFlow guards checkpoints and event files."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from probe_tui.parsers.containers.extents import Extent, ReadAt
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.lazy import Array

_MASK_DELTA = 0xA282EAD8


def extend(crc: int, data: bytes) -> int:
    import google_crc32c  # only its files pay for the import

    return int(google_crc32c.extend(crc, data))


def masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def masked_by_row(rows: Array) -> Array:
    """That of each row of bytes. For millions of short records, a call for each would take seconds."""
    crc = np.full(len(rows), 0xFFFFFFFF, np.uint32)
    for column in np.ascontiguousarray(rows.T):
        crc = _table().take(crc.astype(np.uint8) ^ column) ^ crc >> 8
    crc = ~crc
    result: Array = (crc >> 15 | crc << 17) + np.uint32(_MASK_DELTA)
    return result


@cache
def _table() -> Array:
    return ~np.array([extend(0xFFFFFFFF, bytes([byte])) for byte in range(256)], np.uint32)


def check(crc: int, stored: int, what: str) -> None:
    if masked(crc) != stored:
        raise DumpError(f"damaged {what} (wrong checksum)")


@dataclass(frozen=True, slots=True)
class CheckedExtent(Extent):
    """Bytes that are verified whenever one reader takes them all in order, as a scan does."""

    masked_crc: int

    def reader_on(self, descriptor: int) -> ReadAt:
        read = Extent.reader_on(self, descriptor)
        covered = crc = 0

        def read_and_check(position: int, count: int) -> bytes:
            nonlocal covered, crc
            data = read(position, count)
            if position == covered:
                covered, crc = covered + count, extend(crc, data)
                if covered == self.size:
                    check(crc, self.masked_crc, "data")
            return data

        return read_and_check
