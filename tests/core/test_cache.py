import errno
import os
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
from builders import calls, csv_of, failing, forward, tensor, write_arrays, write_msprobe
from click.testing import CliRunner

from probe_tui import compare
from probe_tui.core.engine import pending
from probe_tui.core.engine.cache import cached_jobs
from probe_tui.core.engine.cache.result_cache import ResultCache
from probe_tui.core.engine.explain_jobs import ExplainJob
from probe_tui.core.engine.jobs import MeasureJob, PairJob
from probe_tui.tui.cli import main

SAMPLES = Path(__file__).parents[2] / "sample_dumps"
VALUES = np.linspace(1, 2, 50_000, dtype=np.float32)


@pytest.fixture(autouse=True)
def ran(monkeypatch, cache_home):
    """Counts the jobs that did their work. New files count as settled; see `tick`."""
    monkeypatch.setattr(pending, "SETTLE_SECONDS", 0)
    counts = Counter()
    for kind in (PairJob, MeasureJob, ExplainJob):
        monkeypatch.setattr(kind, "run", lambda job, run=kind.run: counts.update([type(job)]) or run(job))
    return counts


@pytest.fixture
def pair(tmp_path):
    arrays = {"step0/w": VALUES, "step1/w": VALUES}
    return write_arrays(tmp_path / "golden", arrays), write_arrays(tmp_path / "test", arrays)


def tick():
    """Return once the file system's clock has moved on, which is what settling waits for."""
    probe = Path(os.environ["XDG_CACHE_HOME"], "clock")
    seen = set()
    while len(seen) < 2:
        probe.touch()
        seen.add(probe.stat().st_ctime_ns)


def cached(*runs, **options):
    tick()
    return compare(*runs, **{"jobs": 0, "cache": True} | options)


def entries(cache_home):
    return [path for path in cache_home.glob("probe-tui/results/*") if path.name != "written"]


def once_before(monkeypatch, kind, action):
    actions, run = [action], kind.run
    monkeypatch.setattr(kind, "run", lambda job: (actions and actions.pop()(), run(job))[1])


@pytest.mark.parametrize("layout", ["", "grad_probe", "paddle", "recsdk", "rtp_llm"])
def test_reopening_repeats_no_work_that_another_process_did(layout, ran):
    runs = sorted(
        path for path in (SAMPLES / layout).glob("*" if layout else "run_?") if path.name != "README.md"
    )
    first = cached(*runs[:2], jobs=2)
    second = cached(*runs[:2])
    assert not ran
    assert (csv_of(second), second.report()) == (csv_of(first), first.report())


def test_a_rewrite_that_keeps_size_and_time_costs_only_its_step(pair, ran):
    assert cached(*pair).passed
    before = (pair[1] / "step1/w.npy").stat()
    write_arrays(pair[1], {"step1/w": -VALUES})
    os.utime(pair[1] / "step1/w.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    ran.clear()
    assert [row.step for row in cached(*pair).filter("failing")] == [1]
    assert ran[PairJob] == 1


def test_added_and_removed_files_are_noticed(pair):
    assert cached(*pair).passed
    write_arrays(pair[0], {"step0/v": VALUES})
    assert set(failing(cached(*pair))) == {"v"}
    (pair[0] / "step0/v.npy").unlink()
    assert cached(*pair).passed


def test_a_tensor_in_a_subfolder_of_an_msprobe_dump_is_watched(tmp_path):
    data = {"Torch.abs.0.forward": forward(output=tensor(VALUES, data_name="sub/x.npy"))}
    runs = [write_msprobe(tmp_path / side, data) for side in "ab"]
    for run in runs:
        write_arrays(run / "step0/rank0/dump_tensor_data", {"sub/x": VALUES})
    assert cached(*runs).passed
    write_arrays(runs[1] / "step0/rank0/dump_tensor_data", {"sub/x": VALUES[::-1]})
    assert not cached(*runs).passed


def test_a_file_that_an_hdf5_link_only_passes_through_is_watched(tmp_path):
    def write(name, **members):
        with h5py.File(tmp_path / name, "w") as file:
            file.update(members)

    write("golden.h5", w=VALUES)
    write("values.h5", right=VALUES, wrong=-VALUES)
    write("middle.h5", w=h5py.ExternalLink("values.h5", "right"))
    write("test.h5", w=h5py.ExternalLink("middle.h5", "w"))
    assert cached(tmp_path / "golden.h5", tmp_path / "test.h5").passed
    write("middle.h5", w=h5py.ExternalLink("values.h5", "wrong"))
    assert not cached(tmp_path / "golden.h5", tmp_path / "test.h5").passed


def test_only_options_that_affect_measuring_and_new_code_cause_a_reread(pair, ran, monkeypatch):
    cached(*pair)
    ran.clear()
    cached(*pair, precision="bf16", steps=1)
    assert not ran
    cached(*pair, rtol=0.1)
    assert ran[PairJob] == 2
    monkeypatch.setattr(cached_jobs, "code_version", lambda: "edited")
    cached(*pair)
    assert ran[PairJob] == 4


def test_figures_of_one_measuring_loop_do_not_stand_in_for_those_of_another(pair, ran, monkeypatch):
    cached(*pair)
    ran.clear()
    monkeypatch.setattr(cached_jobs.native, "describe", lambda: "another loop")
    cached(*pair)
    assert ran[MeasureJob] == 2


def test_files_that_were_just_written_are_not_trusted(pair, cache_home, monkeypatch):
    monkeypatch.setattr(pending, "SETTLE_SECONDS", 3600)
    assert cached(*pair).passed
    assert not entries(cache_home)


def test_a_folder_that_is_swapped_during_a_scan_and_back_leaves_nothing_stale(pair, tmp_path, monkeypatch):
    other = write_arrays(tmp_path / "other", {"step0/w": -VALUES, "step1/w": -VALUES})
    once_before(monkeypatch, MeasureJob, lambda: (pair[1].rename(tmp_path / "aside"), other.rename(pair[1])))
    assert not cached(*pair).passed
    shutil.rmtree(pair[1])
    (tmp_path / "aside").rename(pair[1])
    assert cached(*pair).passed


def test_a_file_that_changes_during_a_scan_leaves_nothing_stale(pair, monkeypatch):
    once_before(monkeypatch, MeasureJob, lambda: write_arrays(pair[1], {"step0/w": -VALUES}))
    assert not cached(*pair).passed
    write_arrays(pair[1], {"step0/w": VALUES})
    assert cached(*pair).passed


def test_after_crashes_only_the_missing_work_is_done(pair, ran, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(MeasureJob, "run", lambda job, run=MeasureJob.run: 1 / 0 if job.step else run(job))
        assert failing(cached(*pair)) == {"w": "unreadable"}
    ran.clear()
    assert cached(*pair).passed
    assert ran == {MeasureJob: 1}


def test_a_passing_read_error_is_not_kept(pair, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as patch:
        patch.setattr("probe_tui.parsers.layouts.plain.PlainSource._members", refuse)
        assert not cached(*pair).passed
    assert cached(*pair).passed


def test_nor_is_one_that_only_cost_a_notice(tmp_path, monkeypatch):
    runs = [write_msprobe(tmp_path / side, calls("abs"), stack={}) for side in "ab"]

    def refuse(path):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as patch:
        patch.setattr("probe_tui.parsers.layouts.msprobe.context.read_json", refuse)
        assert "stack.json: input/output error" in cached(*runs).report()
    assert "stack.json" not in cached(*runs).report()


def test_damage_is_kept_even_if_its_message_reads_like_a_passing_error(pair, ran):
    (pair[1] / "step1/HDF5 Error: w.npy").write_bytes(b"\x93NUMPY damaged")
    (row,) = cached(*pair).filter("failing")
    assert "HDF5 Error: " in row.note
    ran.clear()
    assert list(failing(cached(*pair)).values()) == ["unreadable"] and not ran[PairJob]


def test_a_guess_about_ranks_that_a_passing_error_changed_is_not_kept(tmp_path, monkeypatch):
    golden = write_arrays(tmp_path / "golden", {"w": VALUES + VALUES**2})
    test = write_arrays(tmp_path / "test", {"rank0/w": VALUES, "rank1/w": VALUES**2})

    def refuse(*arguments):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as patch:
        patch.setattr("probe_tui.parsers.containers.strided.StridedArray.window", refuse)
        assert set(failing(cached(golden, test)).values()) == {"unreadable"}
    assert cached(golden, test).passed


@pytest.mark.parametrize("spoil", [lambda data: b"", lambda data: data[:-9] + b"?" + data[-8:]])
def test_damaged_entries_are_rebuilt(pair, ran, cache_home, spoil):
    expected, work = csv_of(cached(*pair)), ran.total()
    for entry in entries(cache_home):
        entry.write_bytes(spoil(entry.read_bytes()))
    assert csv_of(cached(*pair)) == csv_of(cached(*pair)) == expected
    assert ran.total() == 2 * work


@pytest.mark.parametrize("content", [b"no pickle", b"cgone\nClass\n.", pickle.dumps("another type")])
def test_entries_with_a_sound_checksum_that_will_not_load_are_rebuilt(pair, ran, cache_home, content):
    expected, work = csv_of(cached(*pair)), ran.total()
    for entry in entries(cache_home):
        ResultCache(entry.parent).store(entry.name, content)
    assert csv_of(cached(*pair)) == csv_of(cached(*pair)) == expected
    assert ran.total() == 2 * work


def test_a_folder_that_is_unusable_or_in_a_dump_is_skipped(pair, tmp_path):
    (tmp_path / "file").touch()
    assert cached(*pair, cache=tmp_path / "file" / "cache").passed
    assert cached(*pair, cache=pair[0] / "cache").passed
    assert not (pair[0] / "cache").exists()


def test_it_is_on_in_the_command_and_off_in_the_api(pair, cache_home):
    command = [*map(str, pair), "--jobs", "0"]
    tick()
    compare(*pair, jobs=0)
    assert CliRunner().invoke(main, [*command, "--no-cache"]).exit_code == 0
    assert not (cache_home / "probe-tui").exists()
    assert CliRunner().invoke(main, command).exit_code == 0
    assert entries(cache_home)


def test_two_instances_at_once_agree(sample_pair):
    command = [sys.executable, "-m", "probe_tui", *sample_pair, "--jobs", "0", "--export", "-"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert {process.communicate()[0] for process in both} == {csv_of(cached(*sample_pair))}
