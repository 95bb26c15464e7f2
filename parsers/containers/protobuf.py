"""The protobuf wire format, without a schema: the caller knows what each field number means."""

from collections.abc import Iterator
from typing import BinaryIO

from probe_tui.parsers.errors import DumpError

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_HEAD_BYTES = 20  # a tag and a length


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """An unsigned number of at most 64 bits, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80 and value < 1 << 64:
            return value, position + count + 1
    raise DumpError("damaged header (a number has no end)")


def field_spans(data: bytes, within: slice) -> Iterator[tuple[int, slice]]:
    """Each field's number and where its content lies, for the message in a part of `data`."""
    position = within.start
    while position < within.stop:
        tag, start = read_varint(data, position)
        value, position = _read_value(data, start, tag & 7)
        if tag >> 3 == 0 or position > within.stop:
            raise DumpError("damaged header (a field does not fit)")
        yield tag >> 3, slice(position - len(value) if isinstance(value, bytes) else start, position)


def fields_in_file(stream: BinaryIO, within: slice) -> Iterator[tuple[int, int | slice]]:
    """Each field of the message in a part of a file: a number, or where bytes lie, which are not read."""
    position = within.start
    while position < within.stop:
        stream.seek(position)
        head = stream.read(_HEAD_BYTES)
        tag, start = read_varint(head, 0)
        is_bytes = tag & 7 == _LENGTH_DELIMITED
        value, start = _read_value(head, start, _VARINT if is_bytes else tag & 7)
        number = int(value)
        position += start + number * is_bytes
        if tag >> 3 == 0 or position > within.stop:
            raise DumpError("damaged or cut short (a field does not fit)")
        yield tag >> 3, slice(position - number, position) if is_bytes else number


class Message:
    """One level of a message. An absent field reads as zero or empty, and unknown ones are passed over."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[int | bytes]] = {}
        position = 0
        while position < len(data):
            tag, position = read_varint(data, position)
            value, position = _read_value(data, position, tag & 7)
            if tag >> 3 == 0 or position > len(data):
                raise DumpError("damaged header (a field does not fit)")
            self._fields.setdefault(tag >> 3, []).append(value)

    def __contains__(self, field: int) -> bool:
        return field in self._fields

    def number(self, field: int) -> int:
        value = self._fields.get(field, [0])[-1]
        if isinstance(value, bytes):
            raise DumpError("damaged header (bytes where a number belongs)")
        return value

    def numbers(self, field: int) -> list[int]:
        """A repeated number, packed or not."""
        numbers = []
        for value in self._fields.get(field, ()):
            if isinstance(value, int):
                numbers.append(value)
                continue
            position = 0
            while position < len(value):
                number, position = read_varint(value, position)
                numbers.append(number)
        return numbers

    def message(self, field: int) -> "Message":
        return Message(b"".join(self._payloads(field)))  # repeats of a single message are merged

    def messages(self, field: int) -> list["Message"]:
        return [Message(payload) for payload in self._payloads(field)]

    def _payloads(self, field: int) -> list[bytes]:
        values = self._fields.get(field, ())
        payloads = [value for value in values if isinstance(value, bytes)]
        if len(payloads) != len(values):
            raise DumpError("damaged header (a number where a message belongs)")
        return payloads


def _read_value(data: bytes, position: int, wire_type: int) -> tuple[int | bytes, int]:
    if wire_type == _VARINT:
        return read_varint(data, position)
    if wire_type == _LENGTH_DELIMITED:
        length, position = read_varint(data, position)
        return data[position : position + length], position + length
    if wire_type not in _FIXED_BYTES:
        raise DumpError("damaged header (a field of unknown type)")
    end = position + _FIXED_BYTES[wire_type]
    return int.from_bytes(data[position:end], "little"), end
