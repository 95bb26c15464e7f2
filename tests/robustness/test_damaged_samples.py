"""Each sample against a damaged copy of itself: damage costs its own rows, and never passes unmentioned."""

import errno
import json
import os
import random
from pathlib import Path

import pytest
from damage import DAMAGES, SAMPLES, damaged, files_by_kind

from probe_tui import compare

LOSS = "of damaged or left-out data"
WITHOUT_VALUES = ("stack.json", "construct.json", "checkpoint", "model-.meta")


@pytest.mark.parametrize("sample", ["msprobe", "grad_probe", "recording", "recsdk"])
def test_a_damaged_file_is_reported_and_the_rest_compared(command, copy_of, sample):
    copy, chance = copy_of(sample), random.Random(sample)
    for kind, paths in files_by_kind(copy).items():
        for damage in chance.sample(DAMAGES, 2):
            with damaged(chance.choice(paths), damage, chance):
                result = command(SAMPLES[sample], copy, "--json")
            report = json.loads(result.output)
            counts = report["counts"]
            agreeing, half = counts["identical"] + counts["close"], sum(counts.values()) / 2
            # The recording has two files, so one of them is exactly half of its rows.
            assert agreeing > half or (sample == "recording" and agreeing == half), (kind, damage)
            # A flipped bit may fall on padding.
            if damage != "flipped" and kind not in WITHOUT_VALUES:
                assert result.exit_code == 1, (kind, damage)


@pytest.mark.parametrize("sample", ["paddle", "rtp_llm"])
@pytest.mark.parametrize("damage", ["emptied", "deleted", "pipe", "loop"])
def test_a_run_whose_only_log_is_lost_is_refused(command, copy_of, sample, damage):
    (log,) = copy_of(sample).iterdir()
    with damaged(log, damage, random.Random(0)):
        result = command(SAMPLES[sample], log.parent)
    assert result.exit_code == 2
    assert (f"{log.name} is empty" if damage == "emptied" else "no dump recognised") in result.output


@pytest.mark.parametrize("sample", ["paddle", "rtp_llm"])
def test_a_log_cut_in_its_last_tensor_never_passes_quietly(command, copy_of, sample):
    (log,) = copy_of(sample).iterdir()
    lines = log.read_text().splitlines(keepends=True)
    last = max(n for n, line in enumerate(lines) if "[PRECISION]" in line or "sum1" in line)
    for kept in (0, 5, len(lines[last]) // 2):
        log.write_text("".join(lines[:last]) + lines[last][:kept])
        result = command(SAMPLES[sample], log.parent)
        assert result.exit_code == 1 or LOSS in result.output.splitlines()[0], kept


def test_a_pass_mentions_damage_even_without_a_report(command, copy_of, tmp_path):
    copy = copy_of("msprobe")
    (copy / "step1/rank0/stack.json").write_text("{")
    assert command(copy).output.splitlines()[0].endswith(f"; 1 notice {LOSS}")
    result = command(SAMPLES["msprobe"], copy, "--export", tmp_path / "rows.csv")
    assert result.exit_code == 0
    assert result.output.startswith("probe-tui: test step1/rank0/stack.json: damaged or cut JSON")


def test_notices_of_loss_survive_a_worker_process(copy_of):
    (log,) = copy_of("rtp_llm").iterdir()
    log.write_text(log.read_text() + "cut")
    assert LOSS in compare(SAMPLES["rtp_llm"], log, jobs=1).as_dict()["summary"]


def test_a_step_that_is_a_broken_link_fails(command, copy_of):
    copy = copy_of("msprobe")
    (copy / "step2").symlink_to("unmounted")
    result = command(copy)
    assert result.exit_code == 1
    assert "step2" in result.output.splitlines()[0]


@pytest.mark.parametrize("sample", ["msprobe", "grad_probe", "recsdk"])
@pytest.mark.parametrize("code", [errno.EACCES, errno.ENOENT], ids=["forbidden", "deleted during the scan"])
def test_an_array_that_is_listed_but_will_not_open_is_one_row(copy_of, monkeypatch, sample, code):
    copy = copy_of(sample)
    victim = min([*copy.rglob("*.npy"), *copy.rglob("*.pt")])

    def refusing_open(path, *arguments, real_open=os.open, **keywords):
        """Root is not bound by permissions."""
        if Path(path) == victim:
            raise OSError(code, os.strerror(code))
        return real_open(path, *arguments, **keywords)

    monkeypatch.setattr(os, "open", refusing_open)
    (row,) = compare(SAMPLES[sample], copy, ranks=0, jobs=0).filter("failing")
    assert row.verdict == "unreadable"
    assert os.strerror(code).lower() in row.note
