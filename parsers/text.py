"""Text files as people have them: any line ending, a BOM, UTF-16, GBK, stray bytes, gzip."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TextIO, cast

import jiter

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import open_binary, require_regular

MAX_LINE_CHARS = 1 << 24  # a fully printed row of a million values still fits
MAX_WHOLE_BYTES = 1 << 32  # a dump.json of two million calls, in UTF-16
MAX_INFLATION = 500  # logs and JSON shrink 10 to 100 times under gzip; a bomb, 1,000 times
_ALWAYS_ALLOWED_CHARS = 1 << 26
_PIECE_CHARS = 1 << 20
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Python escapes a path's stray bytes as halves of surrogate pairs, which are no characters.
_SURROGATES = re.compile(rb"\\(?:(\\|ud[89ab]\w\w\\ud[c-f]\w\w)|ud[89a-f]\w\w)", re.IGNORECASE)
_COMMENT = re.compile(rb"#[^\r\n]*")


def _unicode_form(head: bytes) -> str:
    """Never a judgement of the content, so that two dumps are read alike whatever strays into one."""
    form = json.detect_encoding(head)
    # Zeros before a log, as log rotation leaves them, do not make it wide text.
    stray_zeros = form.startswith("utf-32-") or (form.startswith("utf-16-") and head.count(0) < 2)
    return "utf-8" if stray_zeros else form


def _unicode_or_gbk(content: bytes) -> str:
    """A few words cannot tell GBK from Big5 or Shift-JIS, so only one of them is a candidate."""
    form = _unicode_form(content[:4])
    # A comment may have been added in another editor, and must not decide how the rest is read.
    lines = _COMMENT.sub(b"", content[:MAX_LINE_CHARS]).splitlines(keepends=True)
    sample = b"".join(line for line in lines if not line.isascii())
    if form != "utf-8" or not sample:
        return form
    import chardet  # a tenth of a second, with its models

    found = chardet.detect(sample, include_encodings=[form, "gb18030"], no_match_encoding=form)
    return found["encoding"] or form


@contextmanager
def _open_bytes(path: str | Path) -> Iterator[tuple[IO[bytes], Callable[[int], None]]]:
    """The content, unpacked. Also a check to call with the length of all that has been read of it."""
    with ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(open_binary(path))
        position = stream.tell

        def check_inflation(length: int) -> None:
            if length > max(_ALWAYS_ALLOWED_CHARS, MAX_INFLATION * position()):
                raise DumpError(f"inflates more than {MAX_INFLATION} times; unpack it first")

        packed = stream.read(2) == b"\x1f\x8b"
        stream.seek(0)
        try:
            if packed:
                stream = cast("IO[bytes]", stack.enter_context(gzip.GzipFile(fileobj=stream)))
            yield stream, check_inflation
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DumpError(f"damaged gzip data ({error})") from None


def _as_text(stream: IO[bytes]) -> TextIO:
    form = _unicode_form(stream.read(4))
    stream.seek(0)
    return io.TextIOWrapper(stream, form, errors="replace")


def _pieces(path: str | Path) -> Iterator[str]:
    with _open_bytes(path) as (stream, check_inflation), _as_text(stream) as text:
        total = 0
        while piece := text.read(_PIECE_CHARS):
            check_inflation(total := total + len(piece))
            yield piece


def read_pieces(path: str | Path, length: int | None = None) -> Iterator[bytes]:
    """All bytes of a file that is small enough to be held whole, `length` at a time."""
    if (size := require_regular(path)) > MAX_WHOLE_BYTES:
        raise DumpError(f"{size:,} bytes is too large to be read whole")
    total = 0
    with _open_bytes(path) as (stream, check_inflation):
        while piece := stream.read(length or max(size, _PIECE_CHARS)):
            check_inflation(total := total + len(piece))
            if total > MAX_WHOLE_BYTES:
                raise DumpError(f"more than {MAX_WHOLE_BYTES:,} bytes is too large to be read whole")
            yield piece


def read_text(path: str | Path) -> str:
    """A file that a person typed, in which `#` starts a comment. Unlike a dump, it may be in GBK."""
    content = b"".join(read_pieces(path))
    return io.TextIOWrapper(io.BytesIO(content), _unicode_or_gbk(content), errors="replace").read()


def read_head(path: str | Path, chars: int) -> str:
    """The start of a file, for recognising its format."""
    with _open_bytes(path) as (stream, _), _as_text(stream) as text:
        return _COLOUR_CODE.sub("", text.read(chars))


def read_lines(path: str | Path) -> Iterator[str]:
    """Every line with its newline and without colour codes. A last line that was cut has no newline."""
    for passage in read_passages(path):
        yield from io.StringIO(passage)


def read_passages(path: str | Path) -> Iterator[str]:
    """The same, many lines at a time."""
    rest = ""
    for piece in _pieces(path):
        whole, newline, rest = (rest + piece).rpartition("\n")
        if len(rest) > MAX_LINE_CHARS:
            raise DumpError(f"a line is longer than {MAX_LINE_CHARS:,} characters")
        if "\x1b" in whole:
            whole = _COLOUR_CODE.sub("", whole)
        yield whole + newline
    if rest:
        yield _COLOUR_CODE.sub("", rest)


def read_json(path: str | Path, may_be_cut: bool = False) -> Any:
    return parse_json(b"".join(read_pieces(path)), may_be_cut)


def parse_json(content: bytes, may_be_cut: bool = False) -> Any:
    """JSON as Python writes it, bare NaN and Infinity included. `may_be_cut` gives what precedes damage."""
    if b"\0" in content[:4] or not content.isascii():  # otherwise it is the UTF-8 that the parser takes
        content = content.decode(_unicode_form(content[:4]), "replace").encode()
    if b"\\" in content:
        content = _SURROGATES.sub(lambda found: found[0] if found[1] else rb"\ufffd", content)
    try:
        return jiter.from_json(content, allow_inf_nan=True, partial_mode=may_be_cut)
    except ValueError as error:
        raise DumpError(
            f"damaged or cut JSON ({error})" if content.strip() else "the file is empty"
        ) from None
