"""The files of one TensorFlow checkpoint, which share a prefix."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from probe_tui.parsers.files import entries

INDEX_ENDING = ".index"
_SHARD = re.compile(r"(.+)\.data-[0-9]{5,}-of-[0-9]{5,}")


def shard_name(index: str, shard: int, count: int) -> str:
    """Only numbers come from the index, so a shard always lies beside it."""
    return f"{index.removesuffix(INDEX_ENDING)}.data-{shard:05}-of-{count:05}"


def prefix_of_shard(name: str) -> str | None:
    match = _SHARD.fullmatch(name)
    return match[1] if match else None


def shards_beside(index: Path) -> list[Path]:
    if index.suffix == INDEX_ENDING:
        with suppress(OSError):
            return [Path(e.path) for e in entries(index.parent) if prefix_of_shard(e.name) == index.stem]
    return []


def index_if_checkpoint(path: Path) -> Path:
    """The index that a shard or a bare prefix stands for. Any other path is left as it is."""
    prefix = prefix_of_shard(path.name)
    if prefix is None and path.exists():
        return path
    index = path.parent / f"{prefix or path.name}{INDEX_ENDING}"
    return index if index.exists() else path


def companions(names: Iterable[str]) -> set[str]:
    """Of a folder's files, those that the indexes of its checkpoints stand for."""
    shards = {name: prefix for name in names if (prefix := prefix_of_shard(name))}
    return {*shards, *(f"{prefix}.meta" for prefix in shards.values()), "checkpoint"} if shards else set()
