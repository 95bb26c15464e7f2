"""`dump_info.json`: the run's settings, and the names of each table's ops."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probe_tui.parsers.settings import read_settings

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
    return DumpInfo(*read_settings(path))
