"""Dumps of msprobe, beside `msprobe compare`."""

from collections.abc import Iterator

import programs
from programs import Setup, cached_report
from results import Result, faster, leaner, megabytes, within_memory

_MOST_MEMORY = 414e6  # what commit 0a605d2 takes for the statistics dump


def _beside_msprobe(
    setup: Setup, name: str, work: str, factor: int, memory: float | None
) -> Iterator[Result]:
    dataset, ours = setup.warm_dataset(name), cached_report(setup, name, 1)
    peer = programs.msprobe_compare(dataset, setup.msprobe_python) if setup.msprobe_python else None
    work = work.format(size=megabytes(dataset.facts.get("bytes", 0)), **dataset.facts)
    yield faster(work, ours.seconds, "`msprobe compare`", peer and peer.seconds, factor)
    yield leaner(ours.total_bytes, peer and peer.total_bytes, memory)


def msprobe_tensors(setup: Setup) -> Iterator[Result]:
    work = "A faulty msprobe tensor dump, {size} and {rows:,} rows a side"
    return _beside_msprobe(setup, "msprobe-tensors", work, 25, None)


def msprobe_statistics(setup: Setup) -> Iterator[Result]:
    work = "A faulty msprobe statistics dump, {calls:,} calls a side"
    yield from _beside_msprobe(setup, "msprobe-statistics", work, 35, 1 / 2)
    ours = cached_report(setup, "msprobe-statistics", 1).total_bytes
    yield within_memory("… its memory, against a fixed limit", ours, _MOST_MEMORY)


CASES = (msprobe_tensors, msprobe_statistics)
