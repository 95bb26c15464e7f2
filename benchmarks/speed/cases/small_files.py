"""Many small files: the CPU that a pair takes, and what slow opens add."""

import ctypes
import os
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import programs
from datasets import Dataset
from processes import Measured, best, measure, require
from programs import Setup
from results import Result, slower

_MOST_SECONDS_A_PAIR = 0.25e-3
_DELAY_MS, _MOST_SLOWDOWN = 5, 3
_PR_SET_CHILD_SUBREAPER = 36


def small_files(setup: Setup) -> Iterator[Result]:
    dataset = setup.warm_dataset("npy-small")
    pairs = dataset.facts["tensors"]
    ours = _cpu_seconds(lambda: programs.report_once(dataset)) / pairs
    theirs = _cpu_seconds(lambda: programs.baseline_once(dataset, "allclose")) / pairs
    yield Result(
        f"{pairs:,} small .npy files: the CPU for a pair, start-up included",
        f"{ours * 1e3:.2f} ms",
        f"`np.load` and `np.allclose`: {theirs * 1e3:.2f} ms",
        f"{ours / theirs:.2f}× the CPU",
        f"at most {_MOST_SECONDS_A_PAIR * 1e3:g} ms",
        ours <= _MOST_SECONDS_A_PAIR,
    )


def slow_opens(setup: Setup) -> Iterator[Result]:
    dataset = setup.warm_dataset("npy-small", 0.1)

    def filling_the_cache() -> Measured:
        with tempfile.TemporaryDirectory() as cache:
            return programs.report_once(dataset, cache=Path(cache))

    attempts = {
        f"{dataset.facts['tensors']:,} of them, with {_DELAY_MS} ms added to every open": (
            lambda: programs.report_once(dataset)
        ),
        "The same, with an empty result cache": filling_the_cache,
    }
    for work, attempt in attempts.items():
        with _delayed_opens(dataset):
            delayed = best(attempt).seconds
        yield slower(work, delayed, "without the delay", best(attempt).seconds, _MOST_SLOWDOWN)


def _cpu_seconds(run: Callable[[], Measured]) -> float:
    """Of a command and all that it starts. A worker that outlives it becomes our child, and so counts."""

    def so_far() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    prctl, before = ctypes.CDLL(None).prctl, so_far()
    require(prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0, "the workers' CPU cannot be counted")
    try:
        run()
        with suppress(ChildProcessError):
            while True:
                os.wait()
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    return so_far() - before


@contextmanager
def _delayed_opens(dataset: Dataset) -> Iterator[None]:
    """For the commands that are run meanwhile. It takes a C compiler."""
    with tempfile.TemporaryDirectory() as scratch:
        library, counter = Path(scratch, "slow_open.so"), Path(scratch, "counter")
        source = Path(__file__).parents[1] / "slow_open.c"
        measure([os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"])
        counter.write_bytes(bytes(8))
        with patch.dict(
            os.environ,
            LD_PRELOAD=str(library),
            SLOW_OPEN_UNDER=str(dataset.folder),
            SLOW_OPEN_NANOSECONDS=str(_DELAY_MS * 10**6),
            SLOW_OPEN_COUNTER=str(counter),
        ):
            yield
        delayed = int.from_bytes(counter.read_bytes(), sys.byteorder)
    require(delayed >= 2 * dataset.facts["tensors"], f"only {delayed:,} opens were delayed")


CASES = (small_files, slow_opens)
