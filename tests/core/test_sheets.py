"""The trend and settings views, workbooks and plots."""

import csv
import io

import numpy as np
import openpyxl
import pytest
from builders import calls, compare_arrays, write_msprobe

from probe_tui import compare
from probe_tui.core.report import xlsx


def as_rows(rows, view):
    file = io.BytesIO()
    rows.export(file, view=view)
    return list(csv.reader(io.StringIO(file.getvalue().decode())))


@pytest.fixture
def drifting(tmp_path):
    places = [(step, rank) for step in (1, 2, 10) for rank in (0, 1)]
    golden = {f"step{s}/rank{r}/{name}": np.ones(4) for s, r in places for name in ("=w", "$x$ ../y")}
    test = golden | {f"step{s}/rank1/=w": np.full(4, 1 + s / 4) for s in (2, 10)}
    return compare_arrays(tmp_path, golden, test)


def test_the_trend_has_a_line_a_tensor_and_a_column_a_step(drifting):
    header, *lines = as_rows(drifting.filter('"=w"'), "trend")
    assert header == ["rank", "category", "name", "figure", "1", "2", "10"]
    assert [line[4:] for line in lines] == [["0.0", "0.0", "0.0"], ["0.0", "0.5", "2.5"]]
    assert as_rows(drifting.filter("nothing"), "trend") == [header[:4]]


def test_a_changed_setting_comes_first_and_does_not_fail(tmp_path):
    golden = write_msprobe(tmp_path / "a", calls("add"), level="L1")
    comparison = compare(golden, write_msprobe(tmp_path / "b", calls("add"), level="mix"), jobs=0)
    assert comparison.passed and "level: L1 → mix" in comparison.report()
    assert as_rows(comparison.rows, "settings")[1] == ["level", "L1", "mix", "true"]


def test_a_workbook_has_a_sheet_a_rank_with_highlights_and_no_formulas(drifting, tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_ROWS", 5)
    drifting.rows.export(tmp_path / "out.xlsx", view="ratio")
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert sorted(book.sheetnames) == ["rank 0", "rank 0 (2)", "rank 1", "rank 1 (2)"]
    header, *lines = book["rank 1 (2)"].iter_rows()
    rows = [dict(zip((cell.value for cell in header), line, strict=True)) for line in lines]
    clean, bad = sorted(rows, key=lambda row: row["failing"].value)
    assert (bad["name"].value, bad["name"].data_type, bad["ratio_max"].value) == ("=w", "s", 3.5)
    assert bad["ratio_max"].fill.fill_type == "solid" and clean["ratio_max"].fill.fill_type is None


def test_plots_stay_inside_their_folder(drifting, tmp_path):
    paths = drifting.filter("rank:1").plot(tmp_path / "plots")
    assert len(paths) == 2 and set(paths) == set((tmp_path / "plots" / "rank1").iterdir())
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in paths)
