"""Layouts: each module knows one tool's dump, and offers `find_run(path) -> Run | None`."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path

from probe_tui.parsers.containers import container_by_ending
from probe_tui.parsers.containers.tf_files import index_if_checkpoint
from probe_tui.parsers.errors import ProbeError, describe, raise_if_fatal
from probe_tui.parsers.files import entries, is_folder
from probe_tui.parsers.layouts.surroundings import left_beside, why_no_dump
from probe_tui.parsers.model.runs import Run

# Tried in this order. Plain files come last, since most other dumps contain some.
FORMATS = ("msprobe", "recording", "grad_probe", "recsdk", "paddle", "rtp_llm", "plain")
_MAX_WRAPPERS = 3  # unpacking an archive adds a folder or two


def open_run(path: str | PathLike[str], format: str | None = None) -> Run:
    """Recognise a dump by its content and list what it holds, without reading any array."""
    if format is not None and format not in FORMATS:
        raise ProbeError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    try:
        location = index_if_checkpoint(Path(path).expanduser().absolute())
        location.stat()
        for name, candidate in _attempts(location, (format,) if format else FORMATS):
            run = _find_run(name, candidate)
            if run is not None:
                wrapper = None if candidate == location else location
                return replace(run, notices=[*run.notices, *left_beside(run)], wrapper=wrapper)
        advice = None if format else why_no_dump(location, _find_run)
    except (OSError, ProbeError, RuntimeError) as error:  # the last for a `~user` that does not exist
        raise_if_fatal(error)
        raise ProbeError(f"{path}: {describe(error)}") from None
    if format:
        raise ProbeError(f"{path}: not a {format} dump; leave out --format to have it recognised")
    advice = advice or f"Give a dump's folder or an array file (formats: {', '.join(FORMATS)})"
    raise ProbeError(f"{path}: no dump recognised. {advice}")


def _find_run(format: str, path: Path) -> Run | None:
    run: Run | None = import_module(f"{__name__}.{format}").find_run(path)
    return run


def _attempts(location: Path, formats: tuple[str, ...]) -> Iterator[tuple[str, Path]]:
    """Each format at the path, then inside the folders that merely wrap another."""
    inner = location
    for _ in range(_MAX_WRAPPERS + 1):
        yield from ((name, inner) for name in formats if name != "plain")
        found = entries(inner) if inner.is_dir() else []
        folders = [entry for entry in found if is_folder(entry)]
        if len(folders) != 1 or any(container_by_ending(entry.name) for entry in found):
            break
        inner = Path(folders[0].path)
    if "plain" in formats:
        yield "plain", location
