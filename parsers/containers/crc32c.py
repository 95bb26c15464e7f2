"""The masked CRC-32C with which TensorFlow guards a checkpoint's index and tensors."""

from dataclasses import dataclass

from probe_tui.parsers.containers.extents import Extent, ReadAt
from probe_tui.parsers.errors import DumpError

_MASK_DELTA = 0xA282EAD8


def extend(crc: int, data: bytes) -> int:
    import google_crc32c  # only checkpoints pay for the import

    return int(google_crc32c.extend(crc, data))


def masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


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
