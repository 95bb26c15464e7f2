"""Runs probe-tui and its peers on a data set, and checks that each did all the work."""

import compileall
import csv
import json
import re
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from datasets import Dataset, ensure
from msprobe_dumps import wrong_norm
from paddle_logs import LOSS_SCALE
from processes import Measured, best, measure, require, warm

import probe_tui

PROBE_TUI = Path(sys.executable).with_name("probe-tui")

_COMPARE_ACCURACY = f"""
import sys
from paddle.amp.debugging import compare_accuracy
compare_accuracy(*sys.argv[1:], loss_scale={LOSS_SCALE})
"""
_SHEET_HEADER_ROWS = 2


@dataclass(frozen=True)
class Setup:
    folder: Path
    scale: float
    msprobe_python: Path | None  # None skips the peer
    paddle_python: Path | None

    def dataset(self, name: str, share: float = 1) -> Dataset:
        peer_python = self.paddle_python if name == "paddle" else self.msprobe_python
        return ensure(self.folder, name, self.scale * share, peer_python)

    def warm_dataset(self, name: str, share: float = 1) -> Dataset:
        dataset = self.dataset(name, share)
        warm(dataset.sides)
        return dataset


def compile_package() -> None:
    """As pip does. Under PYTHONDONTWRITEBYTECODE, an editable install is compiled anew at each start."""
    package = Path(probe_tui.__file__).parent
    for folder in (package, package / "parsers", package / "tui"):  # compileall follows no symlink
        compileall.compile_dir(folder, quiet=1)


def report_once(dataset: Dataset, *options: str | Path, cache: Path | None = None) -> Measured:
    is_faulty = bool(dataset.facts.get("faulty"))
    command = [PROBE_TUI, *dataset.sides, "--json", *options, *([] if cache else ["--no-cache"])]
    run = measure(command, {"XDG_CACHE_HOME": str(cache)} if cache else None, [int(is_faulty)])
    found = json.loads(run.output)
    counts = found["counts"]
    # After a fault, a row's inputs may be too far apart to judge it.
    handled = sum(counts.values()) - counts["unreadable"] - (0 if is_faulty else counts["unchecked"])
    require(handled >= dataset.facts["rows"], f"probe-tui left rows of {dataset.folder} out: {counts}")
    if "faulty_block" in dataset.facts:
        planted = wrong_norm(dataset.facts["faulty_block"])
        blamed = {(suspect["module"], suspect["role"]) for suspect in found["suspects"]}
        require(blamed == {(planted, "argument")}, f"the eps of {planted} is wrong, but: {found['summary']}")
    return run


def report(dataset: Dataset) -> Measured:
    return best(lambda: report_once(dataset))


@cache
def cached_report(setup: Setup, name: str, share: float) -> Measured:
    return report(setup.warm_dataset(name, share))


def export(dataset: Dataset) -> Measured:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "rows.csv")
        run = best(lambda: report_once(dataset, "--export", path))
        with path.open("rb") as lines:
            require(sum(1 for _ in lines) > dataset.facts["rows"], "the CSV lacks rows")
    return run


def baseline_once(dataset: Dataset, loop: str) -> Measured:
    command = [sys.executable, Path(__file__).with_name("baselines.py"), loop, *dataset.sides]
    run = measure(command)
    require(int(run.output) == dataset.facts["tensors"], f"the {loop} loop did not accept every pair")
    return run


def baseline(dataset: Dataset, loop: str) -> Measured:
    return best(lambda: baseline_once(dataset, loop))


def msprobe_compare(dataset: Dataset, python: Path) -> Measured:
    def attempt() -> Measured:
        golden, test = (side / "step0" for side in dataset.sides)
        with tempfile.TemporaryDirectory() as scratch:
            command = [python.with_name("msprobe"), "compare", "-tp", test, "-gp", golden, "-o", scratch]
            run = measure(command, {"OMP_NUM_THREADS": "1"})
            compared = sum(_rows_with_figures(path) for path in Path(scratch).glob("*.csv"))
        require(compared >= dataset.facts["tensors"], f"msprobe compared only {compared:,} rows")
        return run

    return best(attempt)


def compare_accuracy(dataset: Dataset, python: Path) -> Measured:
    def attempt() -> Measured:
        with tempfile.TemporaryDirectory() as scratch:
            book = Path(scratch, "result.xlsx")
            run = measure([python, "-c", _COMPARE_ACCURACY, *dataset.sides, book])
            with zipfile.ZipFile(book) as archive, archive.open("xl/worksheets/sheet1.xml") as sheet:
                last_row = int(re.findall(rb'<dimension ref="A1:[A-Z]+(\d+)"', sheet.read(2000))[0])
        rows = last_row - _SHEET_HEADER_ROWS
        require(rows == dataset.facts["test_lines"], f"compare_accuracy wrote {rows:,} rows")
        return run

    return best(attempt)


def _rows_with_figures(path: Path) -> int:
    """msprobe exits with 0 also when it could pair or read nothing."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        figures = (row.get("MaxAbsErr") or row.get("Max diff", "") for row in csv.DictReader(file))
        return sum(bool(re.match(r"-?\d", figure)) for figure in figures)
