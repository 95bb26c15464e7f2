"""Compare the runs that generate.py wrote, and count false alarms and found faults.

usage: score.py FOLDER [MODEL ...]
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import probe_tui

FAULT_STEP = 120
INTERVALS = (1, 10, 50)


def thinned(path, interval, folder):
    """As the Trainer would log it: the mean loss since the last line, and the latest of the others."""
    records = [json.loads(line) for line in path.read_text().splitlines()]
    lines = (
        records[end - 1] | {"loss": sum(it["loss"] for it in records[end - interval : end]) / interval}
        for end in range(interval, len(records) + 1, interval)
    )
    (target := Path(folder, path.name)).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return target


def outcome(comparison, is_faulty):
    if comparison.passed:
        return "passes"
    if not is_faulty or comparison.suspects[0].step < FAULT_STEP:
        return "false alarm"
    first, _, last = comparison.as_dict()["record_steps"].partition("-")
    return "placed" if int(first) <= FAULT_STEP - 1 <= int(last or first) else "found late"


def main():
    root, counts = Path(sys.argv[1]), {}
    for model in sys.argv[2:] or sorted(path.name for path in root.iterdir()):
        for path in sorted(path for path in (root / model).iterdir() if "golden" not in path.name):
            numerics, _, fault = path.stem.partition("+")
            golden = path.with_stem("long_golden" if numerics.startswith("long_") else "golden")
            for interval in INTERVALS:
                with tempfile.TemporaryDirectory() as folder:
                    comparison = probe_tui.compare(
                        *(thinned(it, interval, folder) for it in (golden, path)), jobs=0
                    )
                result = outcome(comparison, bool(fault))
                counts.setdefault((interval, f"faults in {numerics}" if fault else "healthy"), Counter())[
                    result
                ] += 1
                if result == "false alarm" or (interval == 1 and fault and result != "placed"):
                    print(
                        f"{model}/{path.stem} every {interval}: {result}: {comparison.as_dict()['summary']}"
                    )
    for (interval, kind), results in sorted(counts.items()):
        print(f"logged every {interval:<3}{kind:<22}{results.total():>3} pairs: {dict(results)}")


if __name__ == "__main__":
    main()
