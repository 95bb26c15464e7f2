"""The samples, and the ways in which a file gets damaged."""

import os
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SAMPLE_FOLDER = Path(__file__).parent.parent / "sample_dumps"
SAMPLES = {
    "msprobe": SAMPLE_FOLDER / "run_a",
    **{
        name: SAMPLE_FOLDER / name / "golden"
        for name in ("grad_probe", "paddle", "recording", "recsdk", "rtp_llm")
    },
}
DAMAGES = ("cut", "emptied", "flipped", "deleted", "pipe", "loop")


def files_by_kind(root: Path) -> dict[str, list[Path]]:
    """Arrays of one ending are one kind; other files are if their names differ only in numbers."""
    kinds: dict[str, list[Path]] = {}
    for path in sorted(filter(Path.is_file, root.rglob("*"))):
        kind = path.suffix if path.suffix in (".pt", ".npy") else re.sub(r"\d+", "", path.name)
        kinds.setdefault("op file" if kind.endswith("...") else kind, []).append(path)
    return kinds


@contextmanager
def damaged(path: Path, damage: str, chance: random.Random) -> Iterator[None]:
    whole = path.read_bytes()
    path.unlink()
    if damage == "cut":
        path.write_bytes(whole[: chance.randrange(len(whole))])
    elif damage == "emptied":
        path.touch()
    elif damage == "flipped":
        content = bytearray(whole)
        content[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        path.write_bytes(content)
    elif damage == "pipe":
        os.mkfifo(path)
    elif damage == "loop":
        path.symlink_to(path.name)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        path.write_bytes(whole)
