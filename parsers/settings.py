"""Settings, as names and texts: those of a JSON file, and those that a converter took from one."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from probe_tui.parsers.containers.limits import MAX_NESTING
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.text import read_json


class Restated(str):
    """The value of a setting that a converter wrote under a name of its own, and perhaps in fp32."""

    source_names: tuple[str, ...]  # what the source may call it, the likeliest first

    def __new__(cls, value: str, source_names: tuple[str, ...] = ()) -> "Restated":
        made = super().__new__(cls, value)
        made.source_names = source_names
        return made


class Excerpted(str):
    """The value of a setting, from a dump that may not state them all."""

    __slots__ = ()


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
