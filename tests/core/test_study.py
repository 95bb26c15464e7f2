"""The judge on real models: the measurements that benchmarks/faults/extract.py took from the fault study."""

import io
import json
import lzma
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from probe_tui.core.engine.evaluation import evaluate
from probe_tui.core.options import Options
from probe_tui.core.table.schema import SCHEMA
from probe_tui.core.table.table import Measurements, TableData
from probe_tui.parsers.model.coded import Coded

STUDY = Path(__file__).parents[1] / "data" / "study"
NAMES = (STUDY / "pairs.txt").read_text().split()
HEALTHY = [name for name in NAMES if "/healthy" in name]


@cache
def extract():
    """By pair: its table, and the rows that are a right top suspect."""
    stored = dict(np.load(io.BytesIO(lzma.decompress((STUDY / "measurements.npz.xz").read_bytes()))))
    texts = {name: json.loads(stored[name].tobytes()) for name in stored if name not in SCHEMA}
    pairs, end = {}, 0
    for pair in texts["pairs"]:
        rows, columns = slice(end, end := end + pair["rows"]), {}
        for name in stored.keys() & SCHEMA.keys():
            column, values = stored[name][rows].astype(SCHEMA[name].dtype), texts.get(f"{name}.values")
            columns[name] = Coded(column, values).compacted() if values else column
        pairs[pair["test"]] = Measurements(TableData(pair["rows"], columns)), pair["right"]
    return pairs


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_pair_passes(name):
    table = evaluate(extract()[name][0], Options()).table
    assert [table.name[row] for row in np.flatnonzero(table.failing)] == []
    assert (table.error > 0).sum() > len(table) / 5


@pytest.mark.parametrize("name", sorted(set(NAMES) - set(HEALTHY)))
def test_a_fault_is_one_source_in_the_right_place(name):
    table, right = extract()[name]
    sources = [lead.row for lead in evaluate(table, Options()).sources]
    assert len(sources) == 1 and sources[0] in right, [table.name[row] for row in sources]
