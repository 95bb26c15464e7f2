"""What is measured, and the target of each."""

import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import explorer
import numpy as np
import programs
from containers import WRITERS
from processes import Measured, best, require
from programs import Setup
from results import Result, faster, leaner, megabytes, seconds, slower, within_memory, within_time

import probe_tui
from probe_tui.core.query.filter import parse_filter
from probe_tui.core.query.selection import Selection

_MILLION_STEPS = "0-19"
_FILTERS = ("attn", "*.weight", r"/blocks\.\d+\.fc/", "error>1e-7 step:3-15", "!category:backward")
_SORTS = ("error", "name", "verdict", "golden_shape")
# A 4 GB pair is kept for the next run only while the disk has room for this many more.
_SPARE_PAIRS = 5

# Data set, what grows, and the facts that count it.
_SCALING = (
    ("npy-small", "small .npy files", "tensors"),
    ("msprobe-statistics", "msprobe calls", "calls"),
    ("msprobe-ragged", "msprobe calls that align badly", "calls"),
    ("paddle", "Paddle lines", "test_lines"),
    ("paddle-ragged", "Paddle lines that align badly", "test_lines"),
)


@cache
def _report(setup: Setup, name: str, share: float) -> Measured:
    return programs.report(setup.warm_dataset(name, share))


def _beside_msprobe(
    setup: Setup, name: str, work: str, factor: int, memory: float | None
) -> Iterator[Result]:
    dataset, ours = setup.warm_dataset(name), _report(setup, name, 1)
    peer = programs.msprobe_compare(dataset, setup.msprobe_python) if setup.msprobe_python else None
    work = work.format(size=megabytes(dataset.facts.get("bytes", 0)), **dataset.facts)
    yield faster(work, ours.seconds, "`msprobe compare`", peer and peer.seconds, factor)
    yield leaner(ours.total_bytes, peer and peer.total_bytes, memory)


def msprobe_tensors(setup: Setup) -> Iterator[Result]:
    work = "msprobe tensor dump, {size} and {tensors:,} tensors a side"
    return _beside_msprobe(setup, "msprobe-tensors", work, 12, None)


def msprobe_statistics(setup: Setup) -> Iterator[Result]:
    work = "msprobe statistics dump, {calls:,} calls a side"
    return _beside_msprobe(setup, "msprobe-statistics", work, 15, 1 / 2)


def paddle(setup: Setup) -> Iterator[Result]:
    dataset = setup.warm_dataset("paddle")
    report, export = _report(setup, "paddle", 1), programs.export(dataset)
    peer = programs.compare_accuracy(dataset, setup.paddle_python) if setup.paddle_python else None
    work = "Paddle logs, {golden_lines:,} and {test_lines:,} lines, to the report".format(**dataset.facts)
    for label, ours, factor in ((work, report, 20), ("The same, to a full CSV", export, 10)):
        yield faster(label, ours.seconds, "`compare_accuracy`", peer and peer.seconds, factor)
        yield leaner(ours.total_bytes, peer and peer.total_bytes, 1 / 3)


def npy(setup: Setup) -> Iterator[Result]:
    dataset, ours = setup.warm_dataset("npy"), _report(setup, "npy", 1).seconds
    work = f"{dataset.facts['tensors']:,} fp32 .npy files, {megabytes(dataset.facts['bytes'])} a side"
    yield slower(work, ours, "`np.load` and `np.allclose`", programs.baseline(dataset, "allclose").seconds, 1)
    yield slower("The same", ours, "reading the bytes", programs.baseline(dataset, "read").seconds, None)


def first_screen(setup: Setup) -> Iterator[Result]:
    dataset = setup.warm_dataset("wide")
    ours, empty = explorer.first_screens(dataset)
    work = "The first screen, {steps} steps × {ranks} ranks".format(**dataset.facts)
    yield slower(work, ours, "an empty Textual app", empty, 2)


def reopen(setup: Setup) -> Iterator[Result]:
    dataset = setup.warm_dataset("long")
    with tempfile.TemporaryDirectory() as folder:
        first = programs.report_once(dataset, cache=Path(folder))
        again = best(lambda: programs.report_once(dataset, cache=Path(folder)))
    counts = json.loads(first.output)["counts"]
    require(json.loads(again.output)["counts"] == counts, "the stored result has other counts")
    peer = "the first time" if first.seconds >= 30 else "the first time, short of the 30 s meant"
    yield faster(f"Reopening {sum(counts.values()):,} rows", again.seconds, peer, first.seconds, 10)


def huge(setup: Setup) -> Iterator[Result]:
    for container in WRITERS:
        dataset = setup.warm_dataset(f"huge-{container}")
        size = dataset.facts["bytes"]
        try:
            run, in_diff = programs.report_once(dataset), explorer.memory_in_diff(dataset)
        finally:
            if shutil.disk_usage(setup.folder).free < _SPARE_PAIRS * 2 * size:
                shutil.rmtree(dataset.folder)
        work = f"One pair of {megabytes(size)} as .{container}, compared in {seconds(run.seconds)}"
        yield within_memory(f"{work}: the largest process", run.largest_bytes, 300e6)
        yield within_memory("… opened in Diff", in_diff, 300e6)


def million_memory(setup: Setup) -> Iterator[Result]:
    dataset = setup.warm_dataset("million")
    memory, screen = explorer.memory_of_scan(dataset, "--step", _MILLION_STEPS)
    rows = explorer.table_size("\n".join(screen))
    require(rows >= 0.8 * dataset.facts["rows"], f"the explorer shows only {rows:,} rows")
    yield within_memory(f"The explorer with {rows:,} rows, all processes", memory.total_bytes, 1e9)


def million_idle(setup: Setup) -> Iterator[Result]:
    sent = explorer.idle_characters(setup.warm_dataset("million"), "--step", _MILLION_STEPS)
    yield Result(
        f"… what it sends in {explorer.IDLE_SECONDS} idle seconds",
        f"{sent} characters",
        "",
        "",
        "none",
        not sent,
    )


def million_selection(setup: Setup) -> Iterator[Result]:
    comparison = probe_tui.compare(*setup.warm_dataset("million").sides, steps=_MILLION_STEPS)
    table = comparison._scan.results.table
    kinds = {
        "filters": {text: Selection(filter=parse_filter(text)) for text in _FILTERS},
        "sorts": {column: Selection(sort=column, descending=True) for column in _SORTS},
    }
    for kind, selections in kinds.items():
        times = {}
        # Once each: a repeat could profit from what the first time left behind.
        for name, selection in selections.items():
            start = time.perf_counter()
            rows = selection.rows(table)
            times[name] = time.perf_counter() - start
            require(len(rows) > 0, f"{name} selects nothing")
        slowest = max(times, key=times.__getitem__)
        work = f"The slowest of {len(times)} {kind} on {len(table):,} rows, `{slowest}`"
        yield within_time(work, times[slowest], 0.5)


def million_keys(setup: Setup) -> Iterator[Result]:
    dataset = setup.warm_dataset("million")
    from_rows = int(round(0.25 * dataset.facts["rows"], -3))
    delays = explorer.key_delays(dataset, from_rows)
    work = f"95% of {len(delays)} cursor keys, while a scan goes on from {from_rows:,} rows"
    yield within_time(work, float(np.percentile(delays, 95)), 0.05)


def scaling(setup: Setup) -> Iterator[Result]:
    # Start-up pads the smaller run and so flatters the ratio, which is therefore given both ways.
    start_up = _report(setup, "npy-small", 1e-5 / setup.scale).seconds
    for name, things, fact in _SCALING:
        small, large = (_report(setup, name, share).seconds for share in (0.1, 1))
        few, many = (setup.dataset(name, share).facts[fact] for share in (0.1, 1))
        ratio = f"{large / small:.1f}× the time"
        if min(small, large) > 1.1 * start_up:
            ratio += f", {(large - start_up) / (small - start_up):.1f}× without start-up"
        beside = f"{few:,}: {seconds(small)}"
        yield Result(f"{many:,} {things}", seconds(large), beside, ratio, "at most 12×", large <= 12 * small)


CASES: dict[str, Callable[[Setup], Iterator[Result]]] = {
    case.__name__.replace("_", "-"): case
    for case in (
        msprobe_tensors,
        msprobe_statistics,
        paddle,
        npy,
        first_screen,
        reopen,
        huge,
        million_memory,
        million_idle,
        million_selection,
        million_keys,
        scaling,
    )
}
