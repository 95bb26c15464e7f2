"""The files of a `torch.distributed.checkpoint` folder, from their names alone."""

import re
from collections.abc import Iterable
from pathlib import Path

from probe_tui.parsers.files import entries

METADATA = ".metadata"
DATA_ENDING = ".distcp"
METADATA_NAME = re.compile(r"(?:__[0-9]{1,9})?\.metadata")  # without collectives, each rank writes its own


def checkpoint_parts(names: Iterable[str]) -> list[str]:
    """The visible files that belong to a checkpoint, among those of its folder."""
    return [name for name in names if name.endswith(DATA_ENDING) or METADATA_NAME.fullmatch(name)]


def parts_beside(path: Path) -> list[Path]:
    """If this is a checkpoint's metadata, its other files."""
    if not METADATA_NAME.fullmatch(path.name):
        return []
    return [path.with_name(name) for name in checkpoint_parts(entry.name for entry in entries(path.parent))]
