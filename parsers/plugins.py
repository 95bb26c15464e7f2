"""The formats that installed packages offer. Whatever is wrong with one costs only that one."""

import pickle
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from probe_tui.parsers.errors import describe
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.runs import Run, Source

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "probe_tui.formats"

T = TypeVar("T")


class Plugins:
    def __init__(self, reserved: Collection[str]) -> None:
        self.problems: list[str] = []  # each names its plug-in
        self._reserved = reserved
        self._loaded: dict[str, Format | None] = {}
        self._failed: set[str] = set()

    def names(self) -> list[str]:
        return sorted(self._entry_points)

    def load(self, name: str) -> Format | None:
        """The format, with functions that report their errors in `problems` and do not raise them."""
        if name not in self._loaded and (point := self._entry_points.get(name)):
            format = self._guarded(point, "cannot be loaded", partial(_import_format, point))
            self._loaded[name] = format and self._shielded(point, format)
        return self._loaded.get(name)

    @cached_property
    def _entry_points(self) -> dict[str, "EntryPoint"]:
        from importlib.metadata import entry_points  # slow to import

        try:
            found = entry_points(group=GROUP)
        except Exception as error:  # noqa: BLE001 - any package's metadata may be damaged
            self.problems.append(f"plug-ins cannot be listed ({describe(error)})")
            return {}
        points: dict[str, EntryPoint] = {}
        for point in sorted(found, key=_package):
            if point.name in self._reserved or point.name in points:
                owner = _package(points[point.name]) if point.name in points else "a built-in format"
                self.problems.append(f"{_title(point)} is not used, since {owner} has that name")
            else:
                points[point.name] = point
        return points

    def _shielded(self, point: "EntryPoint", format: Format) -> Format:
        def ask(function: Callable[[Path], T], path: Path) -> T | None:
            return self._guarded(point, f"failed on {path.name}", partial(function, path))

        def shield(test: Callable[[Path], bool] | None) -> Callable[[Path], bool] | None:
            return None if test is None else lambda path: bool(ask(test, path))

        return replace(
            format,
            version=f"{format.version}, from {_package(point)}",  # a release may forget to raise it
            find_run=partial(ask, lambda path: _checked_run(format.find_run(path))),
            confirms_key_file=shield(format.confirms_key_file),
            is_tensor_log=shield(format.is_tensor_log),
        )

    def _guarded(self, point: "EntryPoint", failure: str, function: Callable[[], T]) -> T | None:
        try:
            return function()
        except (Exception, SystemExit) as error:  # noqa: BLE001 - other people's code can raise anything
            if point.name not in self._failed:  # it may fail alike on every folder that is tried
                self._failed.add(point.name)
                self.problems.append(f"{_title(point)} {failure} ({describe(error)})")
            return None


def _import_format(point: "EntryPoint") -> Format:
    format = point.load()
    if not isinstance(format, Format):
        raise TypeError(f"{point.value} is not a Format")
    if format.name != point.name:
        raise ValueError(f"its Format is named {format.name!r}, unlike its entry point")
    return format


def _checked_run(run: object) -> Run | None:
    """Finds mistakes now that would otherwise end the comparison without naming the plug-in."""
    if run is None:
        return None
    if not isinstance(run, Run) or not isinstance(run.path, Path):
        raise TypeError("find_run must return a Run with a Path, or None")
    sources = list(run.sources)
    if not sources or not all(isinstance(source, Source) for source in sources):
        raise TypeError("a Run needs a list of one Source or more")
    pickle.dumps(sources[0])  # as on its way to a worker
    return replace(run, sources=sources)


def _package(point: "EntryPoint") -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.module


def _title(point: "EntryPoint") -> str:
    return f"plug-in {point.name!r} of {_package(point)}"
