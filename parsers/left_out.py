"""The files in a run's folder that no source covers."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from probe_tui.parsers.containers.tf_files import companions
from probe_tui.parsers.errors import DumpError, raise_if_fatal
from probe_tui.parsers.files import is_folder, unsorted_entries
from probe_tui.parsers.model.runs import Run
from probe_tui.parsers.places import Place

Wants = Callable[[int | None, int | None], bool]  # of a step and a rank


def covered_paths(run: Run) -> set[str]:
    covered = set(map(str, run.settings_files))
    for source in run.sources:
        with suppress(OSError, DumpError):  # reading the source reports it
            covered.update(source.covers())
    return covered


def uncovered_files(run: Run, wants: Wants) -> Iterator[str]:
    """The paths of those in the chosen steps and ranks, and of any folder that cannot be listed."""
    if not run.path.is_dir():
        return
    covered = covered_paths(run)
    seen = set()
    folders = [(str(run.wrapper or run.path), Place())]
    for folder, place in folders:
        try:
            status = os.stat(folder)  # noqa: PTH116
            found = [] if (status.st_dev, status.st_ino) in seen else unsorted_entries(folder)
        except OSError as error:
            raise_if_fatal(error)
            yield folder
            continue
        seen.add((status.st_dev, status.st_ino))
        others = sorted((entry for entry in found if entry.path not in covered), key=os.fspath)
        stood_for = companions(entry.name for entry in found) if others else set()
        for entry in others:
            # The names of the folders around the dump say nothing about its steps.
            inner = Place() if f"{run.path}/".startswith(f"{entry.path}/") else place.enter(entry.name)
            if wants(inner.step, inner.rank):
                if is_folder(entry) and entry.name[0] != ".":  # not .git or .cache
                    folders.append((entry.path, inner))
                elif entry.name not in stood_for and os.path.isfile(entry):  # noqa: PTH113
                    yield entry.path
