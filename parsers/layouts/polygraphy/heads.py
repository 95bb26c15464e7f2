"""Tells Polygraphy's files from other JSON by their first characters."""

import re
from pathlib import Path

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.text import read_head

_MARKER = r'"(?:polygraphy_class|__polygraphy_encoded_\w+)"\s*:\s*"\w*"\s*,\s*'
_TEXT = r'"(?:[^"\\]|\\.)*"'
_OUTPUTS = re.compile(rf'\s*\{{\s*(?:{_MARKER})?"lst"\s*:\s*\[\s*\[\s*{_TEXT}\s*,\s*\[\s*\{{')
_INPUTS = re.compile(
    rf'\s*\[\s*\{{\s*{_TEXT}\s*:\s*\{{\s*(?:{_MARKER})?"(?:array|tensor)"\s*:\s*"(?:k05VTVBZ|UEsDB|\\u0093NUMPY|PK\\u0003)'
)
_HEAD_CHARS = 1024


def holds_outputs(path: Path) -> bool:
    return _begins_with(_OUTPUTS, path)


def holds_inputs(path: Path) -> bool:
    return _begins_with(_INPUTS, path)


def _begins_with(pattern: re.Pattern[str], path: Path) -> bool:
    try:
        return pattern.match(read_head(path, _HEAD_CHARS)) is not None
    except (DumpError, OSError):
        return False
