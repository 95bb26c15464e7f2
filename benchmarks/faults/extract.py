"""Writes the measurements of a few of the study's pairs to tests/data/study, where the tests judge them.

No tensor is kept, only each row's figures. Run it again when measuring changes.
"""

import argparse
import io
import json
import lzma
from pathlib import Path
from typing import Any

import numpy as np

import probe_tui
from probe_tui.core.table.column_types import TextColumn, Writer
from probe_tui.core.table.schema import SCHEMA
from probe_tui.core.table.table import Measurements
from probe_tui.parsers.model.coded import Coded

TARGET = Path(__file__).parents[2] / "tests" / "data" / "study"
# The judge reads none of these, and some hold paths.
UNUSED = ("folder", "file", "line", "stack", "test_name", "worst_index", "max_abs", "max_rel")
MEASURED = [
    name
    for name, column in SCHEMA.items()
    if column.writer in (Writer.MATCH, Writer.MEASURE, Writer.STORE)
    and not any(name in (unused, f"golden_{unused}", f"test_{unused}") for unused in UNUSED)
]
ERRORS = (
    "measured_error",
    "measured_drift",
    "median_error",
    "slope",
    "worst_row_error",
    "line_error",
    "rel_l2",
    "typical_size",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="those that generate.py wrote")
    pairs = {
        pair["test"]: (folder, pair)
        for folder in parser.parse_args().folders
        for manifest in folder.glob("*/manifest.json")
        for pair in json.loads(manifest.read_text())
    }
    tables, truths = [], []
    for name in (TARGET / "pairs.txt").read_text().split():
        folder, pair = pairs[name]
        table = probe_tui.compare(folder / pair["golden"], folder / name)._scan.results.table
        tables.append(table)
        truths.append({"test": name, "rows": len(table), "right": right_rows(pair, table)})
    arrays = {"pairs": as_json(truths)}
    for name in MEASURED:
        arrays |= joined(name, tables)
    np.savez(stream := io.BytesIO(), allow_pickle=False, **arrays)
    (TARGET / "measurements.npz.xz").write_bytes(lzma.compress(stream.getvalue(), preset=9))


def right_rows(pair: dict[str, Any], table: Measurements) -> list[int] | None:
    """The rows that count as a right top suspect, by the rule in tables.py. None for a healthy pair."""
    if pair["module"] is None:
        return None

    def is_right(row: int) -> bool:
        entries = pair["right_in_test" if table.test_name[row] else "right_in_golden"]
        name = table.test_name[row] or table.name[row]
        is_inside = pair["dumper"] != "hooks" and any(name.startswith(f"{entry}.") for entry in entries)
        return name in entries or is_inside

    return list(filter(is_right, range(len(table))))


def joined(name: str, tables: list[Measurements]) -> dict[str, Any]:
    """One column of all pairs, end to end."""
    if isinstance(SCHEMA[name], TextColumn):
        texts = [text for table in tables for text in table.column(name).tolist()]
        coded = Coded.of([Path(text).name for text in texts] if name == "call_site" else texts, "")
        return {name: coded.codes, f"{name}.values": as_json(coded.values)}
    values = np.concatenate([table.column(name) for table in tables])
    if values.dtype == np.float64 and name != "numel":
        largest = np.finfo(np.float32).max
        values = np.where(np.isinf(values), values, values.clip(-largest, largest)).astype(np.float32)
    if name in ERRORS:  # two or three digits are enough, and compress far better
        values = (values.view(np.uint32) & 0xFFFF8000).view(np.float32)
    return {name: values}


def as_json(value: Any) -> Any:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


if __name__ == "__main__":
    main()
