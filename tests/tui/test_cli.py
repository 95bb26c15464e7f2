import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from builders import calls, forward, tensor, write_arrays, write_msprobe
from click.testing import CliRunner

from probe_tui import __version__
from probe_tui.tui.cli import main


@pytest.fixture(autouse=True)
def dumps(tmp_path, monkeypatch):
    """Runs `a` and `b`, of which step 1, rank 1 differs by 1%."""
    monkeypatch.chdir(tmp_path)
    for worker in ("step0/rank0", "step0/rank1", "step1/rank0", "step1/rank1"):
        write_msprobe(tmp_path / "a", calls("abs"), worker)
        write_msprobe(tmp_path / "b", calls("abs"), worker)
    write_msprobe(tmp_path / "b", {"Torch.abs.0.forward": forward(output=tensor([1, 2.02]))}, "step1/rank1")
    (tmp_path / "empty").mkdir()


def run(line):
    return CliRunner().invoke(main, ["--jobs", "0", *line.split()], catch_exceptions=False)


def run_process(line, **options):
    command = [sys.executable, "-X", "importtime", "-m", "probe_tui", "--jobs", "0", *line.split()]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **options)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("a b", 1),
        ("a a", 0),
        ("b", 0),
        ("a b --report --no-cache --format msprobe", 1),
        ("a b --filter step:0", 1),
        ("a b --step 0", 0),
        ("a b --step 0,1-5", 1),
        ("a b --rank 0", 0),
        ("a b --category Forward", 1),
        ("a b --rtol 0.02", 0),
        ("a b --rtol 0.001", 1),
        ("a b --atol 0.03", 0),
        ("a b --precision bf16", 0),
        ("a b --precision fp32", 1),
    ],
)
def test_the_exit_status_and_the_report_agree(line, status):
    result = run(line)
    assert result.exit_code == status
    assert result.output.splitlines()[-1].startswith("FAIL" if status else "PASS")


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("a nowhere", "nowhere: no such file"),
        ("a empty", "no dump recognised"),
        ("a b --format csv", "msprobe, recording"),
        ("a empty --format msprobe", "leave out --format"),
        ("a b --step 7", "steps 0-1"),
        ("a b --rank x", "not a number"),
        ("a b --category loss", "the dumps have forward"),
        ("a b --rtol -1", "rtol must be"),
        ("a b --atol nan", "atol must be"),
        ("a b --filter verdict:bad", "no verdict"),
        ("a b --map none.yaml", "none.yaml"),
        ("a b --export rows.txt", "must end in"),
        ("a b --export none/rows.csv", "does not exist"),
        ("a b --export b/rows.csv", "part of the dump"),
    ],
)
def test_no_comparison_is_status_2_and_one_line(line, hint):
    result = run(line)
    assert result.exit_code == 2
    (message,) = result.output.splitlines()
    assert hint in message


@pytest.mark.parametrize(
    "line", ["", "a b c", "a b --precision int4", "a b --jobs -1", "a b --export - --json"]
)
def test_bad_usage_is_status_2(line):
    assert run(line).exit_code == 2


def test_a_crash_is_not_mistaken_for_a_failing_row(monkeypatch):
    def exhaust(*_, **__):
        raise MemoryError

    monkeypatch.setattr("probe_tui.tui.headless.compare", exhaust)
    result = run("a b")
    assert result.exit_code == 2 and "MemoryError" in result.output


@pytest.mark.parametrize("choice", ["--step 0,7", "--rank 0,7", "--category forward,backwrd"])
def test_a_choice_that_matches_nothing_is_noticed(choice):
    (notice,) = json.loads(run(f"a b --json {choice}").output)["notices"]
    assert notice.startswith(choice.split()[0])


def test_json_is_strict_even_for_an_infinite_error(tmp_path):
    write_arrays(tmp_path, {"x": [0.0], "y": [1.0], "z": [np.nan]})
    report = json.loads(run("x.npy y.npy --json").output, parse_constant=pytest.fail)
    assert (report["status"], report["counts"]["differs"], report["suspects"][0]["max_abs"]) == ("fail", 1, 1)
    assert run("z.npy").exit_code == 1


def test_export_writes_the_filtered_rows_and_combines_with_json(tmp_path):
    result = run("a b --filter failing --export rows.csv --json")
    (row,) = rows_of((tmp_path / "rows.csv").read_text())
    assert (row["step"], row["rank"], row["name"]) == ("1", "1", "Torch.abs.0.forward.output.0")
    assert json.loads(result.output)["counts"]["close"] == 7


def test_the_ratio_view_goes_to_stdout(tmp_path):
    write_arrays(tmp_path, {"x": [1.0, 2.0], "y": [1.0, 4.0]})
    (row,) = rows_of(run("x.npy y.npy --view ratio --export -").output)
    assert (row["ratio_max"], row["ratio_min"]) == ("2.0", "1.0")
    assert "max" in row["marks"] and "min" not in row["marks"]


def test_mapping_files_add_up(tmp_path):
    write_arrays(tmp_path, {"g/a": [1], "g/b": [2], "t/x": [1], "t/y": [2]})
    (tmp_path / "one").write_text("x: a")
    (tmp_path / "two").write_text("y -> b")
    assert [run(f"g t {maps}").exit_code for maps in ("--map one", "--map one --map two")] == [1, 0]


def test_help_and_version():
    assert "--export" in run("-h").output
    assert __version__ in run("--version").output


def test_a_report_needs_neither_unicode_nor_textual():
    result = run_process("a b", stdout=subprocess.PIPE, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert result.returncode == 1 and "FAIL" in result.stdout
    assert "textual" not in result.stderr


def test_a_closed_pipe_does_not_change_the_status():
    reader, writer = os.pipe()
    os.close(reader)
    result = run_process("a a --export -", stdout=writer)
    os.close(writer)
    assert result.returncode == 0 and "Traceback" not in result.stderr
