"""Times the report on two curves of a million steps, beside json.loads on the same runs' lines.

usage: long.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))

from curve_files import FORMS, rounded, training, write

STEPS = 1_000_000


def main():
    golden = training(STEPS)
    runs = {"golden": golden, "test": rounded(golden, 1e-4)}
    for form in FORMS:
        with tempfile.TemporaryDirectory() as folder:
            paths = [write(Path(folder, side, form), records) for side, records in runs.items()]
            start = time.perf_counter()
            subprocess.run(["probe-tui", *paths, "--report", "--no-cache"], check=True, capture_output=True)
            print(f"{form}: {time.perf_counter() - start:.1f} s", flush=True)
            if form.endswith(".jsonl"):
                start = time.perf_counter()
                count = sum(len(json.loads(line)) for path in paths for line in path.read_text().splitlines())
                print(f"json.loads on its {count:,} numbers: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
