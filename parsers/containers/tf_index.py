"""A checkpoint's `.index` file: a sorted table of keys and values in LevelDB's block format."""

from collections.abc import Iterator

from probe_tui.parsers.containers import crc32c
from probe_tui.parsers.containers.limits import MAX_CHECKPOINT_INDEX_BYTES, MAX_ENTRIES, MAX_KEY_CHARS
from probe_tui.parsers.containers.members import OpenFile
from probe_tui.parsers.containers.protobuf import read_varint
from probe_tui.parsers.errors import DumpError

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5  # after each block: its compression, then its checksum
_DAMAGED = "damaged checkpoint index"


def has_footer(file: OpenFile) -> bool:
    if file.size < _FOOTER_BYTES:
        return False
    return file.read(file.size - len(MAGIC), len(MAGIC)) == MAGIC


def read_table(file: OpenFile) -> tuple[dict[bytes, bytes], int]:
    """The entries, and the position at which the table ends."""
    if not has_footer(file):
        raise DumpError("cut short, or not a checkpoint index" if file.size else "the file is empty")
    if file.size > MAX_CHECKPOINT_INDEX_BYTES:
        raise DumpError(f"the index is larger than {MAX_CHECKPOINT_INDEX_BYTES >> 20} MB")
    data = file.read(0, file.size)
    footer = data[-_FOOTER_BYTES:]
    _, _, after_metaindex = _handle(footer, 0)
    start, size, _ = _handle(footer, after_metaindex)
    table_end = start + size + _TRAILER_BYTES + _FOOTER_BYTES  # the block that lists the others comes last
    table: dict[bytes, bytes] = {}
    end = key_bytes = 0
    for _, handle in _entries(_block(data, start, size)):
        start, size, _ = _handle(handle, 0)
        if start < end:  # a block named many times would cost time out of all proportion
            raise DumpError(_DAMAGED)
        end = start + size + _TRAILER_BYTES
        for key, value in _entries(_block(data, start, size)):
            table[key] = value
            key_bytes += len(key)
            if len(table) > MAX_ENTRIES or key_bytes > MAX_KEY_CHARS:
                raise DumpError("too many variables, or their names are too long")
    return table, table_end


def _handle(data: bytes, position: int) -> tuple[int, int, int]:
    """A block's start and size, and the position after them."""
    start, position = read_varint(data, position)
    return start, *read_varint(data, position)


def _block(data: bytes, start: int, size: int) -> bytes:
    end = start + size
    if end + _TRAILER_BYTES > len(data):
        raise DumpError(_DAMAGED)
    stored = int.from_bytes(data[end + 1 : end + _TRAILER_BYTES], "little")
    crc32c.check(crc32c.extend(0, data[start : end + 1]), stored, "checkpoint index")
    if data[end]:
        raise DumpError("a compressed checkpoint index is not supported")
    return data[start:end]


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    restarts = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restarts + 1)
    key, position, key_bytes = b"", 0, 0
    while position < end:
        shared, position = read_varint(block, position)
        fresh, position = read_varint(block, position)
        length, position = read_varint(block, position)
        key_bytes += shared + fresh
        if shared > len(key) or position + fresh + length > end or key_bytes > MAX_KEY_CHARS:
            raise DumpError(_DAMAGED)
        key = key[:shared] + block[position : position + fresh]
        position += fresh + length
        yield key, block[position - length : position]
    if position != end:
        raise DumpError(_DAMAGED)
