"""Samples that are kept packed in tests/data."""

import tarfile
from pathlib import Path

DATA = Path(__file__).parent / "data"


def unpack(archive: str, folder: Path) -> Path:
    with tarfile.open(DATA / archive) as packed:
        files = {m.name: packed.extractfile(m).read() for m in packed if m.isfile()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder
