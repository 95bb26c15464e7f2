"""The columns, filters and JSON of 0.1.0."""

import csv
import io
import json

import numpy as np
import openpyxl
import pytest
from builders import compare_arrays

from probe_tui import compare

TEXT, COUNT, FIGURE = str, int | None, int | float | None
TENSORS = {
    **dict.fromkeys(["step", "rank"], COUNT),
    **dict.fromkeys(["category", "name", "test_name", "verdict"], TEXT),
    "failing": bool,
    **dict.fromkeys(["cause", "kind", "note", "evidence"], TEXT),
    **dict.fromkeys(["error", "budget", "coverage"], FIGURE),
    **dict.fromkeys(["numel", "n_diff"], COUNT),
    "max_abs": FIGURE,
    "worst_index": TEXT,
    **dict.fromkeys(["max_rel", "rel_l2", "cosine", "similarity"], FIGURE),
    **dict.fromkeys(["golden_shape", "golden_dtype"], TEXT),
    **dict.fromkeys(["golden_min", "golden_max", "golden_mean", "golden_norm"], FIGURE),
    **dict.fromkeys(["golden_nan", "golden_inf", "golden_zero"], COUNT),
    **dict.fromkeys(["golden_source", "test_shape", "test_dtype"], TEXT),
    **dict.fromkeys(["test_min", "test_max", "test_mean", "test_norm"], FIGURE),
    **dict.fromkeys(["test_nan", "test_inf", "test_zero"], COUNT),
    **dict.fromkeys(["test_source", "op", "module", "role", "call_site"], TEXT),
}
RATIO = {
    **TENSORS,
    **dict.fromkeys(["ratio_max", "ratio_min", "ratio_mean", "ratio_norm"], FIGURE),
    "marks": TEXT,
}
VIEWS = {
    "tensors": list(TENSORS),
    "ratio": list(RATIO),
    "trend": ["rank", "category", "name", "figure", "1", "2"],
    "settings": ["setting", "golden", "test", "changed"],
}
PAIR_VERDICTS = "identical close unchecked only_test only_golden unreadable differs shape nonfinite"
LONE_VERDICTS = "finite unchecked unreadable nonfinite"
VALUES = {
    "verdict": f"{PAIR_VERDICTS} finite",
    "evidence": "statistics checksum signs sample values",
    "cause": "inherited source",
    "kind": "scale offset transposed permuted shifted localised clipped overflow underflow",
    "role": "input argument parameter output",
}
JSON = {
    "status": str,
    "summary": str,
    "golden": str,
    "test": str,
    "counts": dict,
    "failing": int,
    "suspects": list,
    "first_difference": dict,
    "changed_settings": dict,
    "abnormal_ops": list,
    "notices": list,
}


def pair_of(folder):
    return folder / "golden", folder / "test"


def mistyped(content, types):
    return {key: content[key] for key, kind in types.items() if not isinstance(content[key], kind)}


@pytest.mark.parametrize("view", VIEWS)
def test_new_columns_come_last(command, samples, tmp_path, view):
    """Programs also pick a column by its position."""
    runs, columns = pair_of(samples / "recsdk"), VIEWS[view]
    compare(*runs, jobs=0, ranks=0).rows.export(stream := io.BytesIO(), view=view)
    flags = [*runs, "--rank", "0", "--view", view, "--export"]
    assert command(*flags, "-").out == stream.getvalue().decode()
    header, *lines = csv.reader(io.StringIO(stream.getvalue().decode()))
    assert header[: len(columns)] == columns
    assert {len(line) for line in lines} == {len(header)}
    assert command(*flags, tmp_path / "view.xlsx").status == 1
    assert list(next(openpyxl.load_workbook(tmp_path / "view.xlsx").active.values)) == header


def test_each_column_is_an_attribute_and_a_filter(comparison):
    rows = comparison.filter("step:0 rank:1")
    contents = [row.as_dict() for row in rows]
    assert contents and not any(mistyped(content, RATIO) for content in contents)
    for name in RATIO:
        cells = rows.column(name)
        assert cells == [getattr(row, name) for row in rows] == [content[name] for content in contents]
        if name == "failing":
            assert len(rows.filter(name)) == sum(cells)
        elif name != "verdict":  # which is never empty
            assert len(rows.filter(f'{name}:""')) == sum(cell in (None, "") for cell in cells), name


def test_figures_keep_their_meaning(tmp_path):
    (row,) = compare_arrays(tmp_path, {"x": np.float32([0, 3, 4])}, {"x": np.float32([0, 3, -4])}).rows
    assert (row.numel, row.n_diff, row.coverage, row.max_abs, row.max_rel) == (3, 1, 1, 8, 2)
    assert (row.rel_l2, row.cosine, row.ratio_max) == pytest.approx((1.6, -0.28, 0.75))
    assert (row.golden_min, row.golden_mean, row.golden_norm) == pytest.approx((0, 7 / 3, 5))
    assert (row.test_min, row.test_max, row.test_nan, row.test_inf, row.test_zero) == (-4, 3, 0, 0, 1)
    assert (row.golden_dtype, row.golden_source, row.evidence) == ("float32", "x.npy", "values")


@pytest.mark.parametrize("column", VALUES)
def test_filters_take_each_value(comparison, column):
    values, cells = VALUES[column].split(), comparison.rows.column(column)
    for value in values:
        assert comparison.filter(f"{column}:{value}").column(column) == [value] * cells.count(value)
    assert len(comparison.filter(f"{column}:{','.join(values)}")) == sum(cell in values for cell in cells) > 0


def test_filter_terms(pair):
    rows = compare(*pair, jobs=0).rows
    for expression in (
        *("OF", '"off"', "*ff", "/^of+$/", "failing", "!same", "name:O?f", "name:/ff/", 'step:"" off'),
        *("rel_l2>5%", "rel_l2>=1e-3", "n_diff=3", "n_diff!=0", "!n_diff<1", "!n_diff<=0"),
    ):
        assert rows.filter(expression).column("name") == ["off"], expression


def test_json(command, format_and_pair):
    _, runs = format_and_pair
    report = json.loads(command(*runs, "--json").out)
    assert report == compare(*runs, jobs=0).as_dict()
    assert not mistyped(report, JSON)
    assert (report["status"], report["golden"], report["test"]) == ("fail", *map(str, runs))
    assert not mistyped(report["counts"], dict.fromkeys(PAIR_VERDICTS.split(), int))
    assert all(isinstance(text, str) for text in report["abnormal_ops"] + report["notices"])
    assert report["suspects"] and all(isinstance(row["reason"], str) for row in report["suspects"])
    for row in [*report["suspects"], report["first_difference"]]:
        assert set(mistyped(row, TENSORS).values()) <= {"inf", "-inf"}


def test_json_of_one_run(command, pair):
    report = json.loads(command(pair[0], "--json").out)
    assert not mistyped(report, JSON | dict.fromkeys(["test", "first_difference"], type(None)))
    assert not mistyped(report["counts"], dict.fromkeys(LONE_VERDICTS.split(), int))
    assert (report["status"], report["failing"]) == ("pass", 0)


def test_json_of_changed_settings(samples):
    report = compare(*pair_of(samples / "recsdk"), jobs=0).as_dict()
    assert report["changed_settings"]["task_config.modify_graph_flag"] == ["false", "true"]


def test_json_of_unknown_and_infinite_numbers(tmp_path):
    comparison = compare_arrays(tmp_path, {"x": np.float32([1, 2])}, {"x": np.float32([1, np.nan])})
    row = comparison.as_dict()["suspects"][0]
    assert (row["verdict"], row["error"], row["step"]) == ("nonfinite", "inf", None)
