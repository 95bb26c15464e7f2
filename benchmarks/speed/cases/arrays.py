"""Large arrays, beside NumPy and beside reading their bytes."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import explorer
import programs
from containers import WRITERS
from processes import measure, require
from programs import Setup, cached_report
from results import Result, faster, megabytes, seconds, slower, within_memory

# A 4 GB pair is kept for the next run only while the disk has room for this many more.
_SPARE_PAIRS = 5
_TURNS = 5
_MEASURING = Path(__file__).parents[1] / "measuring.py"


def npy(setup: Setup) -> Iterator[Result]:
    dataset, ours = setup.warm_dataset("npy"), cached_report(setup, "npy", 1).seconds
    work = f"{dataset.facts['tensors']:,} fp32 .npy files, {megabytes(dataset.facts['bytes'])} a side"
    loop, read = (programs.baseline(setup.warm_dataset("npy"), it).seconds for it in ("allclose", "read"))
    yield slower(work, ours, "`np.load` and `np.allclose`", loop, 0.25)
    yield slower("The same", ours, "a script that only reads the bytes", read, None)


def measuring(setup: Setup) -> Iterator[Result]:
    for name, dtype, limit in (("npy", "fp32", 3), ("npy-bf16", "bf16", 5)):
        dataset = setup.warm_dataset(name)
        for loop in ("", "numpy"):
            run = measure([sys.executable, _MEASURING, *dataset.sides], {"PROBE_TUI_LOOP": loop})
            found = json.loads(run.output)
            require(found["pairs"] == dataset.facts["tensors"], "not every pair has its figures by row")
            work = (
                "… with NumPy in place of C"
                if loop
                else f"Measuring fp32 against {dtype} on one core ({found['loop']})"
            )
            yield slower(work, found["measured"], "reading the bytes", found["read"], None if loop else limit)


def two_cores(setup: Setup) -> Iterator[Result]:
    dataset, cores = setup.warm_dataset("huge-npy"), sorted(os.sched_getaffinity(0))
    require(len(cores) > 1, "the machine has one core")
    times: dict[int, list[float]] = {1: [], 2: []}
    try:
        for count in list(times) * _TURNS:
            os.sched_setaffinity(0, cores[:count])
            times[count].append(programs.report_once(dataset).seconds)
    finally:
        os.sched_setaffinity(0, cores)
    work = f"One pair of {megabytes(dataset.facts['bytes'])} on two cores"
    yield faster(work, min(times[2]), "itself on one", min(times[1]), 1.7)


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


CASES = (npy, measuring, two_cores, huge)
