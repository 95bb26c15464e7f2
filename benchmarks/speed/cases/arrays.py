"""Large arrays, beside NumPy and beside reading their bytes."""

import shutil
from collections.abc import Iterator

import explorer
import programs
from containers import WRITERS
from programs import Setup, cached_report
from results import Result, megabytes, seconds, slower, within_memory

# A 4 GB pair is kept for the next run only while the disk has room for this many more.
_SPARE_PAIRS = 5


def npy(setup: Setup) -> Iterator[Result]:
    dataset, ours = setup.warm_dataset("npy"), cached_report(setup, "npy", 1).seconds
    work = f"{dataset.facts['tensors']:,} fp32 .npy files, {megabytes(dataset.facts['bytes'])} a side"
    yield slower(work, ours, "`np.load` and `np.allclose`", programs.baseline(dataset, "allclose").seconds, 1)
    yield slower("The same", ours, "reading the bytes", programs.baseline(dataset, "read").seconds, None)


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


CASES = (npy, huge)
