"""stack.json and construct.json: where each call was made, and inside which module."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.model.calls import Site
from probe_tui.parsers.model.notices import unreadable_notice
from probe_tui.parsers.model.ops import caller_traits
from probe_tui.parsers.text import read_json

_FRAME = re.compile(r"File (.*), line (\d+), in (.*?),\s*\n(.*)", re.DOTALL)
_FRAMEWORK = re.compile(r"(?:-packages|/python[\d.]*)/(?:torch|torch_npu|mindspore|msprobe)/")


def read_sites(folder: Path, prefix: str, notices: list[str]) -> dict[str, Site]:
    sites: dict[str, Site] = {}
    for names, frames in _stacks(_read_optional(folder, "stack.json", prefix, notices)):
        sites.update(dict.fromkeys(names, _site(frames)))
    return sites


def read_parents(folder: Path, prefix: str, notices: list[str]) -> dict[str, str]:
    """Each call's enclosing call; an empty name at the top."""
    parents = _read_optional(folder, "construct.json", prefix, notices)
    for name in [name for name, parent in parents.items() if type(parent) is not str]:
        parent = parents[name]
        if isinstance(parent, list) and parent:  # Megatron adds the micro step
            parent = parent[0]
        if parent is None or isinstance(parent, str):
            parents[name] = parent or ""
        else:
            del parents[name]
    return parents


def _read_optional(folder: Path, name: str, prefix: str, notices: list[str]) -> dict[str, Any]:
    for candidate in (name, f"{name}.gz"):
        try:
            content = read_json(folder / candidate)
            if not isinstance(content, dict):
                raise DumpError("not a JSON object")
            return content
        except FileNotFoundError:
            continue
        except (OSError, DumpError) as error:
            notices.append(unreadable_notice(f"{prefix}{candidate}", error, "compared without it"))
    return {}


def _stacks(content: dict[str, Any]) -> Iterator[tuple[list[str], tuple[str, ...]]]:
    for key, item in content.items():
        if not isinstance(item, list):
            continue
        shared = len(item) == 2 and all(isinstance(part, list) for part in item)
        names, frames = item if shared else ([key], item)
        yield list(map(str, names)), tuple(map(str, frames))


@lru_cache(maxsize=4096)
def _site(frames: tuple[str, ...]) -> Site:
    own: list[str] = []
    framework: list[str] = []
    place = code = caller = ""
    for frame in frames:
        match = _FRAME.match(frame)
        if match is None:
            continue
        path, line, function, text = match[1], match[2], match[3], " ".join(match[4].split())
        caller = caller or path
        if _FRAMEWORK.search(path):
            framework.append(f"{path}:{line} in {function}: {text}")
            continue
        if not own:
            place, code = f"{path}:{line}", text
        own.append(f"{path}:{line} in {function}: {text}")
    return Site(place, code, "\n".join(own + framework), caller_traits(caller))
