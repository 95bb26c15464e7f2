"""`dump_info.json`: the run's settings, and the names of each table's ops."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probe_tui.parsers.containers.limits import MAX_NESTING
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.text import read_json

INFO_FILE = "dump_info.json"
OpNames = tuple[tuple[str, tuple[str, ...]], ...]  # each logical tensor, and the ops that hold its parts


@dataclass
class DumpInfo:
    content: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def steps(self) -> list[int]:
        steps = self._section("task_config").get("precision_dump_step")
        return [step for step in steps if type(step) is int] if isinstance(steps, list) else []

    @property
    def rank_count(self) -> int:
        """0 if unknown."""
        count = self._section("task_config").get("global_rank_size")
        return count if type(count) is int and 0 < count < 1 << 20 else 0

    def op_names(self, tensor: str) -> OpNames:
        found = []
        for table, tensors in self._section("dump_emb_op_info").items():
            names = tensors.get(tensor) if isinstance(tensors, dict) else None
            listed = names if isinstance(names, list) else [names]
            found.append((f"{table}/{tensor}", tuple(name for name in listed if isinstance(name, str))))
        return tuple(found)

    def _section(self, name: str) -> dict[str, Any]:
        section = self.content.get(name)
        return section if isinstance(section, dict) else {}


def read_info(path: Path) -> DumpInfo:
    content = read_json(path)
    if not isinstance(content, dict):
        raise DumpError("not a JSON object")
    return DumpInfo(content, dict(_flatten(content, ())))


def _flatten(section: dict[str, Any], parents: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if len(parents) > MAX_NESTING:
        raise DumpError("JSON nested too deeply")
    for name, value in section.items():
        if isinstance(value, dict) and value:
            yield from _flatten(value, (*parents, name))
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield ".".join((*parents, name)), text
