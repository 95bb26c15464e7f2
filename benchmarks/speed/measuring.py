"""Times measuring two folders of arrays, and reading their bytes, by turns on one core. Prints JSON."""

import json
import os
import sys
import time
from pathlib import Path

from baselines import read

from probe_tui.core.measure import native
from probe_tui.core.measure.values import measure
from probe_tui.parsers.containers.reading import StoredArray
from probe_tui.parsers.worker.serve import keep_freed_memory

_TURNS = 5


def measure_all(golden: Path, test: Path) -> int:
    pairs = ((StoredArray(str(path)), StoredArray(str(test / path.name))) for path in golden.iterdir())
    return sum("median_error" in measure(*pair) for pair in pairs)


def main(golden: Path, test: Path) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    keep_freed_memory()  # as a worker does
    reading, measuring = [], []
    for _ in range(_TURNS):
        start = time.perf_counter()
        read(golden, test)
        middle = time.perf_counter()
        pairs = measure_all(golden, test)
        reading.append(middle - start)
        measuring.append(time.perf_counter() - middle)
    print(
        json.dumps(
            {"loop": native.describe(), "pairs": pairs, "read": min(reading), "measured": min(measuring)}
        )
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
