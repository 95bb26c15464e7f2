"""A table of a million rows and more."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import explorer
import numpy as np
import programs
from processes import best, require
from programs import Setup
from results import Result, faster, within_memory, within_time

import probe_tui
from probe_tui.core.query.filter import parse_filter
from probe_tui.core.query.selection import Selection

_MILLION_STEPS = "0-19"
_FILTERS = ("attn", "*.weight", r"/blocks\.\d+\.fc/", "error>1e-7 step:3-15", "!category:backward")
_SORTS = ("error", "name", "verdict", "golden_shape")


def reopen(setup: Setup) -> Iterator[Result]:
    dataset = setup.warm_dataset("long")
    with tempfile.TemporaryDirectory() as folder:
        first = programs.report_once(dataset, cache=Path(folder))
        again = best(lambda: programs.report_once(dataset, cache=Path(folder)))
    counts = json.loads(first.output)["counts"]
    require(json.loads(again.output)["counts"] == counts, "the stored result has other counts")
    yield faster(
        f"Reopening {sum(counts.values()):,} rows", again.seconds, "the first time", first.seconds, 10
    )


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


CASES = (reopen, million_memory, million_idle, million_selection, million_keys)
