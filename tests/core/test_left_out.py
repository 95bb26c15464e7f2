"""What no row stands for: files that were not read, settings, and choices that select nothing."""

import json
import shutil
import time

import numpy as np
import pytest
from builders import calls, compare_traces, failing, forward, tensor, write_arrays
from click.testing import CliRunner
from damage import SAMPLES

from probe_tui import ProbeError, compare
from probe_tui.core.engine import pending, unread_files
from probe_tui.tui.cli import main

ARRAYS = {"image": np.arange(4.0)}


def write_runs(folder, golden_files, test_files, arrays=ARRAYS):
    for side, files in (("golden", golden_files), ("test", test_files)):
        add_files(write_arrays(folder / side, arrays), files)
    return folder / "golden", folder / "test"


def add_files(run, files):
    for name, text in files.items():
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).write_text(text)


def summary(*runs, **options):
    comparison = compare(*runs, jobs=0, **options)
    assert comparison.passed
    return comparison.as_dict()["summary"]


@pytest.mark.parametrize(
    "name", ["output.txt", "out/logits.csv", "raw.bin", "other/raw.bin", "notes", ".metadata"]
)
@pytest.mark.parametrize("text", ["a c", "a b c"])
def test_a_file_that_was_not_read_and_differs_is_in_the_first_line(tmp_path, name, text):
    line = summary(*write_runs(tmp_path, {name: "a b"}, {name: text}))
    assert f"; {name} was not read, and differs" in line and "identical" not in line


def test_equal_files_and_a_note_on_one_side_leave_the_runs_identical(tmp_path):
    runs = write_runs(tmp_path, {"output.txt": "a", "README.md": "hello"}, {"output.txt": "a"})
    assert summary(*runs) == "The runs are identical: 1 row, judged by values"


def test_a_file_that_one_run_lacks_is_named(tmp_path):
    runs = write_runs(tmp_path, {"output.txt": "a"}, {})
    assert summary(*runs).endswith("output.txt was not read, and is only in the golden run")


def test_logs_are_named_last_and_every_file_has_a_notice(tmp_path):
    names = [*(f"a{n}.log" for n in range(5)), "z.txt"]
    runs = write_runs(tmp_path, dict.fromkeys(names, "a"), dict.fromkeys(names, "b"))
    report = compare(*runs, jobs=1).as_dict()
    assert report["summary"].endswith("6 files were not read, and differ: z.txt, a0.log, a1.log and 3 more")
    assert [notice.split()[0] for notice in report["notices"][1:]] == ["z.txt", *names[:5]]


def test_without_a_report_they_go_to_stderr_and_the_status_stays(tmp_path):
    runs = write_runs(tmp_path, {"output.txt": "a"}, {"output.txt": "b"})
    result = CliRunner().invoke(
        main, [*map(str, runs), "--jobs", "0", "--export", str(tmp_path / "rows.csv")]
    )
    assert (result.exit_code, result.output) == (0, "probe-tui: output.txt was not read, and differs\n")


def test_only_the_chosen_steps_count(tmp_path):
    arrays = {"step0/w": [1], "step1/w": [1]}
    runs = write_runs(tmp_path, {"step1/out.txt": "a"}, {"step1/out.txt": "b"}, arrays)
    assert "identical" in summary(*runs, steps=0) and "step1/out.txt" in summary(*runs, steps=1)


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("name", ["results/output.txt", "../output.txt"])
def test_beside_any_dump(tmp_path, sample, name):
    runs = [shutil.copytree(SAMPLES[sample], tmp_path / side / "dump") for side in "ab"]
    assert "not read" not in summary(*(run.parent for run in runs), steps=1)
    for run in runs:
        add_files(run, {name: str(run)})
    assert f"{name} was not read, and differs" in summary(*(run.parent for run in runs), steps=1)


@pytest.mark.parametrize("name", ["debug.json", "dump_tensor_data/unnamed.npy"])
def test_inside_an_msprobe_rank(tmp_path, name):
    for side in ("golden", "test"):
        add_files(tmp_path / side, {f"step0/rank0/{name}": side})
    assert (
        f"step0/rank0/{name} was" in compare_traces(tmp_path, calls("abs"), calls("abs")).as_dict()["summary"]
    )


def test_large_files_are_compared_once(tmp_path, cache_home, monkeypatch):
    monkeypatch.setattr(pending, "SETTLE_SECONDS", 0)
    runs = write_runs(tmp_path, {"big.txt": "a" * (1 << 21) + "b"}, {"big.txt": "a" * (1 << 21) + "c"})
    time.sleep(0.05)  # for the file system's clock to move on
    first = summary(*runs, cache=True)
    monkeypatch.delattr(unread_files, "_have_same_bytes")
    assert "big.txt was not read, and differs" in first == summary(*runs, cache=True)


def test_too_many_files_are_said_to_be(tmp_path, monkeypatch):
    monkeypatch.setattr(unread_files, "MAX_FILES", 3)
    files = {f"{n}.txt": "" for n in range(5)}
    assert summary(*write_runs(tmp_path, files, files)).endswith("1 notice of damaged or left-out data")


@pytest.mark.parametrize("folder", ["", "model/"])
def test_a_models_config_becomes_settings(tmp_path, folder):
    configs = {"width": 8, "rope": {"theta": 1e4}}, {"width": 8.0, "rope": {"theta": 5e5}}
    runs = write_runs(tmp_path, *({f"{folder}config.json": json.dumps(config)} for config in configs))
    name = f"{folder}rope.theta"
    assert summary(*runs) == f"What was compared is equal: 1 row, judged by values; 1 changed setting: {name}"
    assert compare(*runs, jobs=0).as_dict()["changed_settings"] == {name: ["10000.0", "500000.0"]}


def test_so_does_a_config_that_only_one_run_has(tmp_path):
    line = summary(*write_runs(tmp_path, {}, {"config.json": '{"eps": 1}'}))
    assert line == "What was compared is equal: 1 row, judged by values; 1 changed setting: eps"


def test_a_damaged_config_is_named_with_its_cause(tmp_path):
    report = compare(*write_runs(tmp_path, {"config.json": "[1"}, {"config.json": "[2"}), jobs=0).as_dict()
    assert "config.json was not read, and differs" in report["summary"]
    assert report["notices"][0].startswith("golden config.json: damaged or cut JSON")


@pytest.mark.parametrize("name", ["notes", "README", "license"])
def test_no_name_hides_arrays(tmp_path, name):
    runs = [
        write_arrays(tmp_path / f"run{n}", ARRAYS | {f"{name}/w": [n], f"sub/{name}": [n]}) for n in (0, 1)
    ]
    for run in runs:
        (run / f"sub/{name}.npy").rename(run / "sub" / name)
    assert failing(compare(*runs, jobs=0)) == {f"{name}/w": "differs", f"sub/{name}": "differs"}


def test_identical_is_only_said_if_everything_paired(tmp_path):
    exact = {name: forward(tensor(md5="ab"), output=tensor(md5="ab")) for name in calls(*"abcdef")}
    assert compare_traces(tmp_path, exact, exact).report().startswith("The runs are identical")
    line = compare_traces(tmp_path, exact, exact | calls("extra")).as_dict()["summary"]
    assert line.startswith("The runs agree where they pair") and line.endswith("2 in one run only")


@pytest.mark.parametrize(
    ("names", "choice", "offer"),
    [
        (["init", "step0/w"], {"steps": 7}, "steps 0 and no ranks"),
        (["step0/init", "step0/rank0/w", "step0/rank1/w"], {"ranks": 7}, "steps 0 and ranks 0-1"),
        (["step1/init", "step0/rank1/w"], {"steps": 1, "ranks": 1}, "steps 0-1 and ranks 1"),
        (["init"], {"steps": 7}, "no steps and no ranks"),
    ],
)
def test_a_choice_that_selects_nothing_is_refused(tmp_path, names, choice, offer):
    runs = write_runs(tmp_path, {}, {}, dict.fromkeys(names, (1.0,)))
    for given in (runs, runs[:1]):
        with pytest.raises(ProbeError, match=f"leave nothing to compare; the dumps have {offer}$"):
            compare(*given, jobs=0, **choice)


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("flag", ["--step", "--rank"])
def test_in_any_format_that_is_status_2(sample, flag):
    result = CliRunner().invoke(main, [*[str(SAMPLES[sample])] * 2, flag, "77", "--jobs", "0"])
    assert result.exit_code == 2 and "leave nothing to compare" in result.output


def test_a_dump_without_steps_or_ranks_is_step_0_of_rank_0(tmp_path):
    assert "identical" in summary(*write_runs(tmp_path, {}, {}), steps=0, ranks="0-7")


def test_a_part_of_a_choice_that_a_log_lacks_is_a_notice():
    notices = compare(SAMPLES["paddle"], steps="0,77", jobs=0).as_dict()["notices"]
    assert any(notice.startswith("--step asks for 77") for notice in notices)
