"""Plain array files: one file, or a folder tree whose paths may name steps and ranks."""

from dataclasses import replace
from pathlib import Path

from probe_tui.parsers.containers import container_by_content, container_by_ending
from probe_tui.parsers.containers.shard_index import INDEX_NAME, read_shard_index
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.files import entries
from probe_tui.parsers.layouts.plain.guessing import Guesser, reader_of
from probe_tui.parsers.layouts.plain.listing import Entry, Listing, holds_arrays
from probe_tui.parsers.layouts.plain.names import split_ending
from probe_tui.parsers.layouts.plain.source import PlainSource, left_out_notices
from probe_tui.parsers.model.formats import Format
from probe_tui.parsers.model.runs import Run
from probe_tui.parsers.places import Place


def find_run(path: Path) -> Run | None:
    if not path.is_dir() and path.name.endswith(INDEX_NAME) and (shards := read_shard_index(path)):
        beside = {entry.name for entry in entries(path.parent)}
        listed = [Entry(file, split_ending(file)[0]) for file in sorted(beside & shards.keys())]
        return Run(path, "plain", [PlainSource(None, None, path.parent, (*listed, Entry(path.name, "")))])
    if not path.is_dir():
        is_guess = not (container_by_ending(path.name) or container_by_content(path))
        if is_guess and not (path.stat().st_size and reader_of(path)):
            return None
        # No step or rank, so that step3.npz can be compared with step4.npz.
        source = PlainSource(None, None, path.parent, (Entry(path.name, ""),), single=True)
        return Run(path, "plain", [source], is_guess=is_guess)
    listing = Listing(path)
    listing.add_folder("", Place(), ())
    sources, foreign, guesser = [], [], Guesser(path)
    is_certain = has_arrays = False
    for (step, rank), listed in sorted(listing.groups.items(), key=lambda group: _order(*group[0])):
        is_dump = holds_arrays(path, listed)
        is_certain |= is_dump
        is_dump = is_dump or guesser.finds_array(listed)
        has_arrays |= is_dump
        if is_dump or any(entry.problem for entry in listed):
            sources.append(PlainSource(step, rank, path, tuple(listed)))
        else:
            foreign += [entry.relative for entry in listed]
    if sources and not has_arrays:
        closed = next(entry for entry in sources[0].listed if entry.problem)
        raise DumpError(f"no array file found, and {closed.relative} cannot be listed ({closed.problem})")
    notices = listing.notices + left_out_notices(foreign)
    if not sources:
        return None
    run = Run(path, "plain", sources, notices, listing.settings, settings_files=listing.settings_files)
    return replace(run, owns_arrays=True, loose_files=listing.files, is_guess=not is_certain)


def _order(step: int | None, rank: int | None) -> tuple[int, int]:
    return (-1 if step is None else step, -1 if rank is None else rank)


FORMAT = Format("plain", "1", find_run)
