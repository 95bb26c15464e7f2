"""Text files as people have them: any line ending, a BOM, UTF-16, GBK, stray bytes, gzip."""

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
_COMMENT = re.compile(rb"#[^\r\n]*")

_Detector = Callable[[IO[bytes]], str]


def _unicode_form(stream: IO[bytes]) -> str:
    """Never a judgement of the content, so that two dumps are read alike whatever strays into one."""
    head = stream.read(4)
    form = json.detect_encoding(head)
    # Zeros before a log, as log rotation leaves them, do not make it wide text.
    stray_zeros = form.startswith("utf-32-") or (form.startswith("utf-16-") and head.count(0) < 2)
    return "utf-8" if stray_zeros else form


def _unicode_or_gbk(stream: IO[bytes]) -> str:
    """A few words cannot tell GBK from Big5 or Shift-JIS, so only one of them is a candidate."""
    form = _unicode_form(stream)
    stream.seek(0)
    # A comment may have been added in another editor, and must not decide how the rest is read.
    lines = _COMMENT.sub(b"", stream.read(MAX_LINE_CHARS)).splitlines(keepends=True)
    sample = b"".join(line for line in lines if not line.isascii())
    if form != "utf-8" or not sample:
        return form
    import chardet  # a tenth of a second, with its models

    found = chardet.detect(sample, include_encodings=[form, "gb18030"], no_match_encoding=form)
    return found["encoding"] or form


@contextmanager
def _open_text(path: str | Path, detect: _Detector) -> Iterator[tuple[TextIO, Callable[[], int]]]:
    """The text, and what tells how many bytes of the file it has taken so far."""
    with ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(open_binary(path))
        position = stream.tell
        packed = stream.read(2) == b"\x1f\x8b"
        stream.seek(0)
        try:
            if packed:
                stream = cast("IO[bytes]", stack.enter_context(gzip.GzipFile(fileobj=stream)))
            encoding = detect(stream)
            stream.seek(0)
            yield stack.enter_context(io.TextIOWrapper(stream, encoding, errors="replace")), position
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DumpError(f"damaged gzip data ({error})") from None


def _pieces(path: str | Path, detect: _Detector) -> Iterator[str]:
    with _open_text(path, detect) as (text, position):
        total = 0
        while piece := text.read(_PIECE_CHARS):
            total += len(piece)
            if total > max(_ALWAYS_ALLOWED_CHARS, MAX_INFLATION * position()):
                raise DumpError(f"inflates more than {MAX_INFLATION} times; unpack it first")
            yield piece


def _whole(path: str | Path, detect: _Detector) -> str:
    if (size := require_regular(path)) > 4 * MAX_WHOLE_CHARS:
        raise DumpError(f"{size:,} bytes is too large to be read whole")
    pieces, total = [], 0
    for piece in _pieces(path, detect):
        pieces.append(piece)
        if (total := total + len(piece)) > MAX_WHOLE_CHARS:
            raise DumpError(f"more than {MAX_WHOLE_CHARS:,} characters is too large to be read whole")
    return "".join(pieces)


def read_text(path: str | Path) -> str:
    """A file that a person typed, in which `#` starts a comment. Unlike a dump, it may be in GBK."""
    return _whole(path, _unicode_or_gbk)


def read_head(path: str | Path, chars: int) -> str:
    """The start of a file, for recognising its format."""
    with _open_text(path, _unicode_form) as (text, _):
        return _COLOUR_CODE.sub("", text.read(chars))


def read_lines(path: str | Path) -> Iterator[str]:
    """Every line with its newline and without colour codes. A last line that was cut has no newline."""
    rest = ""
    for piece in _pieces(path, _unicode_form):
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
        # Twice as fast as json, but refuses lone surrogates and more than 200 levels.
        with suppress(ValueError), open_binary(path) as stream:
            return jiter.from_json(stream.read(), allow_inf_nan=True)
    text = _whole(path, _unicode_form)
    try:
        return json.loads(text)
    except RecursionError:
        raise DumpError("JSON nested too deeply") from None
    except ValueError as error:
        if not text.strip():
            raise DumpError("the file is empty") from None
        raise DumpError(f"damaged or cut JSON ({error})") from None
