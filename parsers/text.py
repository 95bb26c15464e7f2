"""Text files as people have them: any line ending, a BOM, UTF-16, stray bytes, gzip."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO, cast

import jiter

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import open_binary, require_regular

MAX_LINE_CHARS = 1 << 24  # a fully printed row of a million values still fits
MAX_WHOLE_CHARS = 1 << 31  # a dump.json of two million calls
MAX_INFLATION = 500  # logs and JSON shrink 10 to 100 times under gzip; a bomb, 1,000 times
_ALWAYS_ALLOWED_CHARS = 1 << 26
_PIECE_CHARS = 1 << 20
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def _encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(head) == 4 and head.count(0) == 2 and head[0::2].count(0) != 1:
        return "utf-16-le" if head[0] else "utf-16-be"
    return "utf-8-sig"


@contextmanager
def _open_text(path: str | Path) -> Iterator[tuple[TextIO, Callable[[], int]]]:
    """The text, and what tells how many bytes of the file it has taken so far."""
    with ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(open_binary(path))
        position = stream.tell
        packed = stream.read(2) == b"\x1f\x8b"
        stream.seek(0)
        try:
            if packed:
                stream = cast("IO[bytes]", stack.enter_context(gzip.GzipFile(fileobj=stream)))
            encoding = _encoding(stream.read(4))
            stream.seek(0)
            yield stack.enter_context(io.TextIOWrapper(stream, encoding, errors="replace")), position
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DumpError(f"damaged gzip data ({error})") from None


def _pieces(path: str | Path) -> Iterator[str]:
    with _open_text(path) as (text, position):
        total = 0
        while piece := text.read(_PIECE_CHARS):
            total += len(piece)
            if total > max(_ALWAYS_ALLOWED_CHARS, MAX_INFLATION * position()):
                raise DumpError(f"inflates more than {MAX_INFLATION} times; unpack it first")
            yield piece


def read_text(path: str | Path) -> str:
    if (size := require_regular(path)) > 4 * MAX_WHOLE_CHARS:
        raise DumpError(f"{size:,} bytes is too large to be read whole")
    pieces, total = [], 0
    for piece in _pieces(path):
        pieces.append(piece)
        if (total := total + len(piece)) > MAX_WHOLE_CHARS:
            raise DumpError(f"more than {MAX_WHOLE_CHARS:,} characters is too large to be read whole")
    return "".join(pieces)


def read_head(path: str | Path, chars: int) -> str:
    """The start of a file, for recognising its format."""
    with _open_text(path) as (text, _):
        return _COLOUR_CODE.sub("", text.read(chars))


def read_lines(path: str | Path) -> Iterator[str]:
    """Every line with its newline and without colour codes. A last line that was cut has no newline."""
    rest = ""
    for piece in _pieces(path):
        whole, newline, rest = (rest + piece).rpartition("\n")
        if len(rest) > MAX_LINE_CHARS:
            raise DumpError(f"a line is longer than {MAX_LINE_CHARS:,} characters")
        if "\x1b" in whole:
            whole = _COLOUR_CODE.sub("", whole)
        yield from io.StringIO(whole + newline)
    if rest:
        yield _COLOUR_CODE.sub("", rest)


def read_json(path: str | Path) -> Any:
    """JSON as Python writes it, bare NaN and Infinity included."""
    if require_regular(path) <= MAX_WHOLE_CHARS:
        # Three times as fast, but only for clean UTF-8.
        with suppress(ValueError), open_binary(path) as stream:
            return jiter.from_json(stream.read(), allow_inf_nan=True)
    text = read_text(path)
    try:
        return json.loads(text)
    except RecursionError:
        raise DumpError("JSON nested too deeply") from None
    except ValueError as error:
        if not text.strip():
            raise DumpError("the file is empty") from None
        raise DumpError(f"damaged or cut JSON ({error})") from None
