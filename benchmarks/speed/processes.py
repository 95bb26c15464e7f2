"""Runs a command for its wall time and its peak memory."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

Command = Sequence[str | Path]

_MOST_REPEATS, _REPEAT_SECONDS = 3, 10
_SHORTEST_PAUSE, _PAUSE_PER_COST = 0.03, 40


class BenchmarkError(Exception):
    """A program did not do the work, so its time means nothing."""


@dataclass(frozen=True)
class Measured:
    seconds: float
    total_bytes: int  # peak PSS, summed over the process tree
    largest_bytes: int  # peak PSS of any one process
    output: str


def family(pid: int) -> list[psutil.Process]:
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


class MemoryWatch:
    def __init__(self, pid: int) -> None:
        self.total_bytes = self.largest_bytes = 0
        self._pid, self._stopped = pid, threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> "MemoryWatch":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _sample(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            start, sizes = time.thread_time(), [0]
            for process in family(self._pid):
                with suppress(psutil.Error):
                    sizes.append(process.memory_full_info().pss)
            self.total_bytes = max(self.total_bytes, sum(sizes))
            self.largest_bytes = max(self.largest_bytes, *sizes)
            # PSS takes a walk over the page tables, which must not take a core from what is measured.
            pause = max(_SHORTEST_PAUSE, _PAUSE_PER_COST * (time.thread_time() - start))


def measure(
    command: Command, environment: Mapping[str, str] | None = None, statuses: Sequence[int] = (0,)
) -> Measured:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        variables = {**os.environ, **(environment or {})}
        start = time.perf_counter()
        with (
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=variables
            ) as process,
            MemoryWatch(process.pid) as memory,
        ):
            status = process.wait()
            seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        text = output.read().decode(errors="replace")
        if status not in statuses:
            last_words = errors.read().decode(errors="replace")[-600:] or text[:600]
            raise BenchmarkError(f"{' '.join(map(str, command))} exited with {status}: {last_words}")
    return Measured(seconds, memory.total_bytes, memory.largest_bytes, text)


def best(attempt: Callable[[], Measured]) -> Measured:
    """The shortest time and the highest memory of a few runs. A long run is not repeated."""
    runs = [attempt()]
    while len(runs) < _MOST_REPEATS and sum(run.seconds for run in runs) < _REPEAT_SECONDS:
        runs.append(attempt())
    return replace(
        min(runs, key=lambda run: run.seconds),
        total_bytes=max(run.total_bytes for run in runs),
        largest_bytes=max(run.largest_bytes for run in runs),
    )


def warm(folders: Iterable[Path]) -> None:
    """Brings files into the page cache, and lets no write-back run during a measurement."""
    os.sync()
    buffer = bytearray(2**22)
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                with Path(parent, name).open("rb", buffering=0) as file:
                    while file.readinto(buffer):
                        pass


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise BenchmarkError(problem)
