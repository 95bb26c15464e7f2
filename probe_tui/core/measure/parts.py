"""Cuts a huge pair of tensors into parts, which several cores can measure at once.

The parts do not depend on the number of cores, so neither do the figures.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from probe_tui.core.measure.cores import cores
from probe_tui.core.measure.difference import Difference
from probe_tui.core.measure.inputs import Input

LEAST_PART = 1 << 24  # elements. Each part has sums of its own for all rows, which must be worth merging
_MOST_PARTS = 24
_MOST_THREADS = 8  # each holds a part's sums and a few megabytes of each side
_WAKE_SECONDS = 0.2


class Part(NamedTuple):
    golden: Input
    test: Input
    start: int  # the flat index of its first element


def cut(golden: Input, test: Input, step: int) -> list[Part]:
    """Each starts at a multiple of `step`. One part, unless both arrays can be read from any place."""
    size = golden.array.size
    count = min(size // LEAST_PART, _MOST_PARTS)
    if count < 2:
        return [Part(golden, test, 0)]
    length, parts = -(-size // (count * step)) * step, []
    for start in range(0, size, length):
        ours, theirs = (side.array.stretch(start, min(start + length, size)) for side in (golden, test))
        if ours is None or theirs is None:
            return [Part(golden, test, 0)]
        parts.append(Part(Input(golden.side, ours), Input(test.side, theirs), start))
    return parts


def added_up(parts: Sequence[Part], measure: Callable[[Part], Difference]) -> Difference:
    threads = min(cores.get(), len(parts), _MOST_THREADS)
    measured = map(measure, parts) if threads == 1 else _in_threads(parts, measure, threads)
    total = next(measured)
    for later in measured:
        total.merge(later)
    return total


def _in_threads(
    parts: Sequence[Part], measure: Callable[[Part], Difference], threads: int
) -> Iterator[Difference]:
    from concurrent.futures import ThreadPoolExecutor, wait  # most scans never get here

    pool = ThreadPoolExecutor(threads, initializer=partial(np.seterr, **np.geterr()))
    try:
        futures = deque(pool.submit(measure, part) for part in parts)
        while futures:
            # A worker's watchdog takes a main thread that never wakes for a stuck one.
            if wait([futures[0]], _WAKE_SECONDS).done:
                yield futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
