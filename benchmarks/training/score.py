"""Scores probe-tui on the pairs that generate.py wrote. The answers are model-labelled."""

import argparse
import json
import re
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import probe_tui

COLUMNS = {
    "Healthy pairs that fail": ("failing", "healthy"),
    "Faults detected": ("detected", "faults"),
    "Placed at their step": ("placed", "faults"),
    "Placed and named": ("named", "faults"),
}


def grade(root: Path, pair: dict[str, Any]) -> tuple[Counter[str], str, list[str]]:
    """What the pair adds to the table, what is wrong with the answer if anything, and what probe-tui said."""
    counts = Counter(["faults" if pair["fault"] else "healthy"])
    golden, test = (root / pair["model"] / pair[side] for side in ("golden", "test"))
    try:
        comparison = probe_tui.compare(golden, test, cache=False, jobs=1)
    except probe_tui.ProbeError as error:
        return counts + Counter(failing=not pair["fault"]), "no comparison", [str(error)]
    report = comparison.as_dict()
    said, top = [report["summary"]], next(iter(report["suspects"]), None)
    reason = f"{top['name'] or top['test_name']}: {top['reason']}" if top else ""
    if top:
        said.append(f"step {top['step']}, {reason}")
    if not pair["fault"]:
        return counts + Counter(failing=not comparison.passed), "" if comparison.passed else "fails", said
    checks = [
        ("detected", not comparison.passed, "not detected"),
        ("placed", top is not None and top["step"] == pair["step"], f"not placed at step {pair['step']}"),
        ("named", re.search(pair["pattern"], reason, re.IGNORECASE), "not named"),
    ]
    for column, holds, complaint in checks:
        if not holds:
            return counts, complaint, said
        counts[column] += 1
    return counts, "", said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", help="default: all in the folder")
    parser.add_argument("--only", type=re.compile, default="", help="a regular expression for model/case")
    parser.add_argument("--jobs", type=int, default=1, help="pairs to compare at a time")
    parser.add_argument("-v", "--verbose", action="store_true", help="what probe-tui said of right pairs too")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    root, pairs = options.folder, []
    for model in options.models or sorted(path.parent.name for path in root.glob("*/manifest.json")):
        manifest = root / model / "manifest.json"
        if not manifest.exists():
            parser.error(f"{manifest} is missing: run generate.py for {model}")
        pairs += [p for p in json.loads(manifest.read_text()) if options.only.search(f"{model}/{p['case']}")]
    if not pairs:
        parser.error(f"no pair in {root} matches: run generate.py, or change --only")

    table: dict[str, Counter[str]] = defaultdict(Counter)
    with ProcessPoolExecutor(options.jobs) as pool:
        for pair, (counts, complaint, said) in zip(pairs, pool.map(partial(grade, root), pairs), strict=True):
            table[pair["model"]] += counts
            line = f"{'WRONG' if complaint else 'right'} {pair['model']}/{pair['case']}"
            details = said if complaint or options.verbose else []
            print(f"{line}: {complaint}" if complaint else line, *details, sep="\n      ", flush=True)

    print("\n| Model |", *(f"{title} |" for title in COLUMNS))
    print("|---|" + "--:|" * len(COLUMNS))
    for model, n in {**table, "all": sum(table.values(), Counter())}.items():
        print(f"| {model} |", *(f"{n[part]} of {n[whole]} |" for part, whole in COLUMNS.values()))


if __name__ == "__main__":
    main()
