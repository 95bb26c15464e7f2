"""A JSON file of settings, as names and texts."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from probe_tui.parsers.containers.limits import MAX_NESTING
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.text import read_json


def read_settings(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """The content, and the same under dotted names."""
    content = read_json(path)
    if not isinstance(content, dict):
        raise DumpError("not a JSON object")
    return content, dict(_flatten(content, ()))


def _flatten(section: dict[str, Any], parents: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if len(parents) > MAX_NESTING:
        raise DumpError("JSON nested too deeply")
    for name, value in section.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, (*parents, name))
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield ".".join((*parents, name)), text
