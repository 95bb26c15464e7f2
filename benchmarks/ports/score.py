"""Scores probe-tui on the pairs that generate.py wrote. The answers are model-labelled; see study.py."""

import argparse
import json
import os
import re
import shutil
import subprocess
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Answer:
    # "pass", "fail", or "error" where no comparison was made, which is wrong for any pair.
    status: str
    summary: str
    top: str = ""


def ask(golden: Path, test: Path) -> Answer:
    done = subprocess.run(
        ["probe-tui", golden, test, "--json", "--no-cache"],
        capture_output=True,
        text=True,
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        check=False,
    )
    if done.returncode not in (0, 1) or not done.stdout:
        last_line = done.stderr.strip().rpartition("\n")[2]
        return Answer("error", f"exit {done.returncode}: {last_line}")
    report = json.loads(done.stdout)
    top = report["suspects"][0]["name"] if report["suspects"] else ""
    return Answer("fail" if done.returncode else "pass", report["summary"], top or "")


def grade(answer: Answer, suspect: str | None) -> tuple[Counter[str], str]:
    """What the pair adds to the table, and what is wrong with the answer, if anything."""
    if suspect is None:
        failing = answer.status != "pass"
        return Counter(healthy=1, failing=failing), "healthy, but no pass" if failing else ""
    if answer.status != "fail":
        return Counter(bugs=1), "not detected"
    if not re.search(suspect, answer.top):
        return Counter(bugs=1, detected=1), f"the top suspect is {answer.top or 'missing'}"
    return Counter(bugs=1, detected=1, right=1), ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("filter", nargs="?", default="", help="only pairs with this text in port/case")
    options = parser.parse_args()
    if not shutil.which("probe-tui"):
        parser.error("probe-tui is not on PATH")
    pairs = [
        (manifest.parent, pair)
        for manifest in sorted(options.folder.resolve().glob("*/manifest.json"))
        for pair in json.loads(manifest.read_text())
        if options.filter in f"{pair['port']}/{pair['case']}"
    ]
    if not pairs:
        parser.error(f"no pair in {options.folder} matches: run generate.py, or change the filter")

    start = time.monotonic()
    table: dict[str, Counter[str]] = defaultdict(Counter)
    for folder, pair in pairs:
        answer = ask(folder / pair["golden"], folder / pair["test"])
        counts, complaint = grade(answer, pair["suspect"])
        table[pair["port"]] += counts
        if complaint:
            print(f"{pair['port']}/{pair['case']}: {complaint} | {answer.summary}", flush=True)

    print("\n| Port | Healthy pairs that fail | Bugs detected | Top suspect right |\n|---|--:|--:|--:|")
    for port, n in {**table, "all": sum(table.values(), Counter())}.items():
        cells = [("failing", "healthy"), ("detected", "bugs"), ("right", "bugs")]
        print(f"| {port} |", *(f"{n[part]} of {n[whole]} |" for part, whole in cells))
    print(f"\n{len(pairs)} pairs in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
