"""The Python API of 0.1.0. The keywords of `compare` are in test_options.py."""

import io
import typing
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest
from builders import calls, compare_traces

import probe_tui
from probe_tui import Comparison, ProbeError, Row, Rows, Run, compare, open_run


def test_names():
    names = {"Comparison", "ProbeError", "Recorder", "Row", "Rows", "Run", "compare", "open_run", "record"}
    assert names <= set(probe_tui.__all__)
    assert all(callable(getattr(probe_tui, name)) for name in names)
    assert isinstance(probe_tui.__version__, str)


def test_open_run(format_and_pair):
    name, (path, _) = format_and_pair
    for run in (open_run(str(path)), open_run(path, name), open_run(path=path, format=name)):
        assert isinstance(run, Run) and isinstance(run.path, Path)
        assert (run.path, run.format) == (path, name)
    assert open_run(path, None).format == name


@pytest.mark.parametrize("given_as", [str, Path, open_run])
def test_compare_takes_one_run_or_two(pair, given_as):
    golden, test = map(given_as, pair)
    assert compare(golden, test, jobs=0).passed is False
    assert compare(golden=golden, test=test, jobs=0).passed is False
    assert compare(golden, jobs=0).passed is True
    assert compare(golden, None, jobs=0).counts["finite"] == 2


def test_comparison(pair):
    comparison = compare(*pair)
    assert isinstance(comparison, Comparison)
    assert {verdict: n for verdict, n in comparison.counts.items() if n} == {"identical": 1, "differs": 1}
    assert isinstance(comparison.rows, Rows) and len(comparison.rows) == 2
    assert isinstance(comparison.suspects, list) and isinstance(comparison.suspects[0], Row)
    assert comparison.suspects[0].name == "off"
    assert isinstance(comparison.filter("failing"), Rows)
    assert comparison.filter(expression="failing").column("name") == ["off"]
    assert isinstance(comparison.report(), str) and "off" in comparison.report()
    assert comparison.as_dict()["counts"] == comparison.counts


def test_rows_are_a_sequence(comparison):
    rows = comparison.rows
    names = rows.column("name")
    assert isinstance(rows, Sequence) and isinstance(rows[0], Row) and isinstance(rows[1:3], Rows)
    assert [row.name for row in rows] == names == rows.column(name="name")
    assert [row.name for row in reversed(rows)] == names[::-1]
    assert (len(rows), rows[-1].name, rows[1:3].column("name")) == (len(names), names[-1], names[1:3])
    assert {(row.step, row.rank) for row in rows.filter("step:1").filter(expression="rank:0")} == {(1, 0)}
    assert not rows[:0]


def test_export(comparison, tmp_path):
    rows = comparison.rows[:3]
    rows.export(stream := io.BytesIO())
    rows.export(tmp_path / "a.csv")
    rows.export(target=str(tmp_path / "b.csv"), view="tensors")
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes() == stream.getvalue()
    assert len(stream.getvalue().splitlines()) == 4


def test_plot(comparison, tmp_path):
    pytest.importorskip("matplotlib", reason="needs the extra `plot`")
    rows = comparison.filter("rank:1 name:Functional.embedding.0.forward.output.0")
    picture = tmp_path / "rank1" / "Functional.embedding.0.forward.output.0.png"
    assert rows.plot(tmp_path) == rows.plot(folder=str(tmp_path)) == [picture]
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_load(pair, tmp_path):
    golden, test = compare(*pair, jobs=0).filter("off")[0].load()
    assert isinstance(golden, np.ndarray) and golden.dtype == test.dtype == np.float32
    assert (golden.tolist(), test.tolist()) == ([1, 2, 3], [1.5, 3, 4.5])
    assert compare_traces(tmp_path, calls("relu"), calls("relu")).rows[0].load() == (None, None)


def test_probe_error(comparison, pair, tmp_path):
    assert issubclass(ProbeError, Exception)
    for mistake in (
        lambda: open_run(tmp_path / "absent"),
        lambda: open_run(tmp_path),
        lambda: open_run(pair[0], "no_such_format"),
        lambda: compare(pair[0], tmp_path / "absent"),
        lambda: compare(*pair, precision="no_such_precision"),
        lambda: compare(*pair, categories="no_such_category", jobs=0),
        lambda: comparison.filter("verdict:no_such_verdict"),
        lambda: comparison.rows.column("no_such_column"),
        lambda: comparison.rows.export(io.BytesIO(), view="no_such_view"),
    ):
        with pytest.raises(ProbeError):
            mistake()


def test_the_hints_of_compare_can_be_resolved():
    assert typing.get_type_hints(probe_tui.compare)["return"] is probe_tui.Comparison
