"""Polygraphy's JSON without its arrays: each of those is stepped over, and only its place is kept."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jiter

from probe_tui.parsers.containers.limits import MAX_ENTRIES
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import open_binary
from probe_tui.parsers.layouts.polygraphy.payloads import Payload, declared_length

MAX_SKELETON_BYTES = 1 << 29  # a tensor takes about 350, nearly all of it indentation

_PLACE = "\0place"  # no key of the file's own
_PAYLOAD_KEY = re.compile(rb'"(?:array|tensor)"\s{0,8}:\s{0,8}"')
_STRING = re.compile(rb'[^"\\]*(?:\\.[^"\\]*)*', re.DOTALL)
_AFTER_PAYLOAD = re.compile(rb'[\w+/=]"\s*[,}]')
_WINDOW, _OVERLAP, _BLOCK = 1 << 12, 32, 1 << 18
_BOM = b"\xef\xbb\xbf"


class Skeleton(NamedTuple):
    content: Any
    damage: str  # why that is only the first part of the file


def read_skeleton(path: Path) -> Skeleton:
    with open_binary(path) as stream:
        head = stream.read(4)
        if head.startswith(b"\x1f\x8b"):
            raise DumpError("its arrays are read in place, which gzip does not allow; unpack it first")
        if not json.detect_encoding(head).startswith("utf-8"):
            raise DumpError(
                "its arrays are read in place, which UTF-16 or -32 does not allow; save it as UTF-8"
            )
        text = _without_payloads(str(path), stream.fileno(), len(_BOM) * head.startswith(_BOM))
    try:
        return Skeleton(jiter.from_json(text, allow_inf_nan=True), "")
    except ValueError as error:
        cause = str(error).partition(" at line")[0]  # its columns are not the file's
        damage = f"damaged or cut JSON ({cause})" if text.strip() else "the file is empty"
    try:
        return Skeleton(jiter.from_json(text, allow_inf_nan=True, partial_mode=True), damage)
    except ValueError:
        raise DumpError(damage) from None


def payload_of(value: Any) -> Payload | None:
    """Of an encoded array, such as `{"array": …, "polygraphy_class": "ndarray"}`."""
    place = value.get(_PLACE) if isinstance(value, dict) else None
    is_place = isinstance(place, list) and list(map(type, place)) == [int, int, bool]
    return Payload(*place) if place and is_place and 0 <= place[0] <= place[1] else None


def _without_payloads(path: str, descriptor: int, position: int) -> bytes:
    text, count = bytearray(), 0
    while window := os.pread(descriptor, _WINDOW, position):
        if len(text) > MAX_SKELETON_BYTES or count > MAX_ENTRIES:
            raise DumpError(f"more than {MAX_ENTRIES:,} arrays, or {MAX_SKELETON_BYTES >> 20} MB beside them")
        if not (key := _PAYLOAD_KEY.search(window)):
            kept = window[: _WINDOW - _OVERLAP]
            text += kept
            position += len(kept)
            continue
        text += window[: key.start()]
        if not (payload := _find_end(path, descriptor, position + key.end())):
            break
        text += f"{json.dumps(_PLACE)}:{json.dumps(payload)}".encode()
        position, count = payload.stop + 1, count + 1
    return bytes(text)


def _find_end(path: str, descriptor: int, start: int) -> Payload | None:
    """None if the file ends first."""
    position, is_escaped, size = start, False, _WINDOW
    while block := os.pread(descriptor, size, position):
        quote = block.find(b'"')
        end = len(block) if quote < 0 else quote
        if block.find(b"\\", 0, end) >= 0 and (string := _STRING.match(block)):
            end, is_escaped = string.end(), True
        if block[end : end + 1] == b'"':
            return Payload(start, position + end, is_escaped)
        if not end:  # half an escape
            break
        if position == start and not is_escaped:
            with suppress(DumpError):  # a sound header tells the length, so the rest need not be read
                stop = start + declared_length(path, descriptor, start)
                if _AFTER_PAYLOAD.match(os.pread(descriptor, _WINDOW, stop - 1)):
                    return Payload(start, stop, False)
        position, size = position + end, _BLOCK
    return None
