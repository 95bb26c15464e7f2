"""What lies around the given path: dumps that the user may have meant, and data that is not compared."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from probe_tui.parsers.containers import container_by_ending
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.files import entries, is_folder
from probe_tui.parsers.left_out import covered_paths
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.notices import LossNotice, first_of
from probe_tui.parsers.model.runs import Run

_ENTRIES_LOOKED_AT = 8
_LEVELS_LOOKED_AT = 4
_FILES_WEIGHED = 256


def why_no_dump(path: Path, formats: list[Format]) -> str | None:
    """The likely mistake behind a path that no format recognised."""

    def is_dump(place: Path, candidates: Iterable[Format]) -> bool:
        with suppress(OSError, ProbeError):
            return any(format.find_run(place) for format in candidates)
        return False

    found = entries(path)[:_ENTRIES_LOOKED_AT] if path.is_dir() else []
    folders = [entry.name for entry in found if is_folder(entry)]
    if inner := [name for name in folders if is_dump(path / name, formats)]:
        return f"Give one of the dumps inside it: {', '.join(inner)}"
    for parent in path.resolve().parents[:_LEVELS_LOOKED_AT]:
        if is_dump(parent, (format for format in formats if format.search_parents)):
            return f"Give the dump that it lies in: {parent}"
    only = Path(found[0].path) if len(found) == 1 else path
    if only.is_file() and not only.stat().st_size:
        return f"{only.name} is empty"
    return _what_it_looks_like(path)


def _what_it_looks_like(path: Path) -> str | None:
    """Of a folder, its largest file speaks for it."""
    from probe_tui.parsers.containers.appearance import look_of  # no comparison needs it

    with suppress(OSError, ProbeError):
        files = [Path(entry.path) for entry in entries(path)[:_FILES_WEIGHED]] if path.is_dir() else [path]
        if file := max(filter(Path.is_file, files), key=lambda file: file.stat().st_size, default=None):
            kind, way_out = look_of(file)
            return f"{'It' if file == path else file.name} looks like {kind}: {way_out}"
    return None


def notices_with_surroundings(run: Run, formats: Iterable[Format]) -> list[str]:
    """The run's notices, and those about other formats' files: a folder opens as one format only."""
    notices = [*run.notices, *_arrays_beside(run)]
    if run.holds_curves and not run.is_forced:
        notices += _tensors_among_curves(run, list(formats))
    if not run.loose_files:
        return notices
    formats = list(formats)
    return [
        *_part_of_a_dump(run, formats),
        *notices,
        *_logs_beside(run, formats),
        *_curves_beside(run, formats),
    ]


def _arrays_beside(run: Run) -> Iterator[str]:
    # The folder of one step holds the dump's own arrays.
    if run.owns_arrays or run.step is not None or not run.path.is_dir():
        return
    arrays = [entry for entry in entries(run.path) if container_by_ending(entry.name)]
    covered = covered_paths(run) if arrays else set()
    if names := [entry.name for entry in arrays if entry.path not in covered]:
        yield LossNotice(f"{first_of(names)}: array data beside the {run.format} dump, left out")


def _part_of_a_dump(run: Run, formats: list[Format]) -> Iterator[str]:
    """Names one file. One whose content was confirmed goes before one that only has the name."""
    names = [file.rpartition("/")[2] for file in run.loose_files]
    found = []
    for format in formats:
        # One look for each format is enough, and thousands would hold up the screen.
        if format.key_file and (name := next(filter(format.key_file.fullmatch, names), None)):
            index, confirms = names.index(name), format.confirms_key_file
            if confirms is None or confirms(run.path / run.loose_files[index]):
                found.append((confirms is None, index))
    if found:
        advice = "part of a dump of which only the array files are read here; give that dump's own folder"
        yield LossNotice(f"{run.loose_files[min(found)[1]]}: {advice}")


def _logs_beside(run: Run, formats: list[Format]) -> Iterator[str]:
    names = sorted(entry.name for entry in entries(run.path) if entry.name.endswith(".log"))
    for log in (run.path / name for name in names[:_ENTRIES_LOOKED_AT]):
        if any(format.is_tensor_log(log) for format in formats if format.is_tensor_log):
            yield LossNotice(f"{log.name}: a tensor log beside array files, left out; give it by itself")


def _tensors_among_curves(run: Run, formats: list[Format]) -> Iterator[str]:
    for log in [file for source in run.sources for file in source.files()][:_ENTRIES_LOOKED_AT]:
        if found := next((it for it in formats if it.is_tensor_log and it.is_tensor_log(log)), None):
            yield LossNotice(f"{log.name}: its tensors are left out; --format {found.name} compares them")


def _curves_beside(run: Run, formats: list[Format]) -> Iterator[str]:
    """A trainer's output folder holds both weights and curves."""
    for format in formats:
        if format.by_product and (file := next(filter(format.by_product.search, run.loose_files), None)):
            yield f"{file}: not compared beside array files; --format {format.name} compares it instead"
