"""Prints how much each kind of op grows the median row's error in the study's healthy 16-bit pairs."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tables import table as markdown_table

import probe_tui
from probe_tui.core.judge.gains import Gains
from probe_tui.core.judge.op_table import KINDS
from probe_tui.core.judge.precision import PRECISIONS
from probe_tui.core.judge.verdicts import judge_two_runs
from probe_tui.core.options import Options
from probe_tui.core.table.column_types import Writer
from probe_tui.core.table.columns import Figure, Verdict
from probe_tui.core.table.schema import SCHEMA
from probe_tui.core.table.table import Measurements, TableData


def growths(golden: Path, test: Path) -> Iterator[tuple[int, bool, float]]:
    """For each call whose inputs the dumps show: its kind, whether it is a backward call, and its growth."""
    table = probe_tui.compare(golden, test)._scan.results.table
    unjudged = {
        k: v for k, v in table._stored.items() if SCHEMA[k].writer not in (Writer.JUDGE, Writer.BLAME)
    }
    with np.errstate(all="ignore"):
        growth = judge_two_runs(Measurements(TableData(len(table), unjudged)), Options()).growth
        gains = Gains(growth.inputs, growth.levels.typical, growth.eps)
        factors = growth.figures[Figure.MEDIAN_ROW] / np.maximum(growth.handed.typical, growth.eps / 4)
    counts = gains.is_op & ~growth.inputs.is_hidden & (growth.eps > PRECISIONS["fp32"].eps) & ~table.excused
    counts &= (table.verdict == Verdict.CLOSE) & (table.numel > 1) & ~np.isnan(table.median_error)
    return zip(*(column[counts].tolist() for column in (gains.kind, table.gradient, factors)), strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="those that generate.py wrote")
    largest: dict[tuple[int, bool], float] = defaultdict(float)
    for folder in parser.parse_args().folders:
        for manifest in sorted(folder.glob("*/manifest.json")):
            for pair in json.loads(manifest.read_text()):
                if pair["module"] is None and pair["precision"] != "fp32" and pair["dumper"] != "hooks":
                    for kind, is_backward, factor in growths(folder / pair["golden"], folder / pair["test"]):
                        largest[kind, is_backward] = max(largest[kind, is_backward], factor)
    rows = [
        [kind.names.replace("|", ", ") or ("any other op" if kind.is_one_call else "any other module")]
        + [
            f"{largest[at, is_backward]:.2g}" if largest[at, is_backward] else ""
            for is_backward in (False, True)
        ]
        for at, kind in enumerate(KINDS)
    ]
    print(markdown_table(["Ops", "Forward", "Backward"], rows))


if __name__ == "__main__":
    main()
