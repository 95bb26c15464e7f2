"""What lies around the given path: dumps that the user may have meant, and data that is not compared."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from probe_tui.parsers.containers import container_by_ending
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.files import entries, is_folder
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.runs import Run

_FOLDER_FORMATS = ("msprobe", "grad_probe", "recsdk")
_LOG_FORMATS = ("paddle", "rtp_llm")
_ENTRIES_LOOKED_AT = 8
_LEVELS_LOOKED_AT = 4

FindRun = Callable[[str, Path], Run | None]


def why_no_dump(path: Path, find_run: FindRun) -> str | None:
    """The likely mistake behind a path that no format recognised."""

    def is_dump(place: Path, formats: tuple[str, ...]) -> bool:
        with suppress(OSError, ProbeError):
            return any(find_run(name, place) for name in formats)
        return False

    found = entries(path)[:_ENTRIES_LOOKED_AT] if path.is_dir() else []
    folders = [entry.name for entry in found if is_folder(entry)]
    if inner := [name for name in folders if is_dump(path / name, _FOLDER_FORMATS + _LOG_FORMATS)]:
        return f"Give one of the dumps inside it: {', '.join(inner)}"
    # Not the log formats, which would search every file of a home folder.
    for parent in path.resolve().parents[:_LEVELS_LOOKED_AT]:
        if is_dump(parent, _FOLDER_FORMATS):
            return f"Give the dump that it lies in: {parent}"
    only = Path(found[0].path) if len(found) == 1 else path
    if only.is_file() and not only.stat().st_size:
        return f"{only.name} is empty"
    return None


def left_beside(run: Run) -> Iterator[str]:
    """A folder opens as one format, so the files of another are not compared."""
    if not run.path.is_dir():
        return
    if run.format == "plain":
        from probe_tui.parsers.layouts.rtp_llm import is_tensor_log

        for log in sorted(run.path.glob("[!.]*.log"))[:_ENTRIES_LOOKED_AT]:
            if is_tensor_log(log):
                yield LossNotice(f"{log.name}: a tensor log beside array files, left out; give it by itself")
    # The folder of one step, or of RecSDK's batches, holds the dump's own arrays.
    elif run.step is None and run.path.name != "01dump_dataset":
        arrays = [entry.name for entry in entries(run.path) if container_by_ending(entry.name)]
        if arrays:
            yield LossNotice(f"{first_of(arrays)}: array data beside the {run.format} dump, left out")
