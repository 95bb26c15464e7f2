"""GGUF files, llama.cpp's weights: one file, the parts of a split one, or a folder that holds either."""

import re
from contextlib import suppress
from pathlib import Path

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import entries, open_binary
from probe_tui.parsers.ggml.folders import holds_arrays
from probe_tui.parsers.layouts.gguf.header import MAGIC
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import first_of
from probe_tui.parsers.model.runs import Run

MAX_PARTS = 4096
_ENDING = ".gguf"
_PART = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.gguf)", re.IGNORECASE | re.DOTALL)


def find_run(path: Path) -> Run | None:
    if not path.is_dir():
        is_gguf = path.name.lower().endswith(_ENDING) or _has_magic(path)
        return _open(path, path.parent, _parts(path.name)) if is_gguf else None
    names = [entry.name for entry in entries(path) if entry.name.lower().endswith(_ENDING)]
    if not names or holds_arrays(path):
        return None
    # A vision model's projector and an importance matrix lie beside the model that they serve.
    names = [name for name in names if not re.search("mmproj|imatrix", name, re.IGNORECASE)] or names
    models = list(dict.fromkeys(map(_parts, names)))
    if len(models) > 1:
        raise DumpError(f"holds several GGUF models; give one: {first_of([parts[0] for parts in models], 4)}")
    return _open(path, path, models[0])


def _open(path: Path, folder: Path, parts: tuple[str, ...]) -> Run:
    from probe_tui.parsers.layouts.gguf.model import Model  # not for other dumps

    return Run(path, "gguf", [Model(None, None, folder, parts)])


def _parts(name: str) -> tuple[str, ...]:
    """Any part of a split file stands for all."""
    if not (found := _PART.fullmatch(name)) or not 0 < int(found[2]) <= int(found[3]) <= MAX_PARTS:
        return (name,)
    return tuple(f"{found[1]}-{n + 1:05}-of-{found[3]}{found[4]}" for n in range(int(found[3])))


def _has_magic(path: Path) -> bool:
    with suppress(DumpError, OSError), open_binary(path) as stream:
        return stream.read(len(MAGIC)) == MAGIC
    return False


FORMAT = Format("gguf", "1", find_run)
