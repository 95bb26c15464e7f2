"""Folders of torch.distributed.checkpoint, as torch wrote them on one to four ranks."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from archives import unpack

from probe_tui import compare
from probe_tui.parsers.containers import read_members


@pytest.fixture
def saved(tmp_path):
    return unpack("dcp/checkpoints.tar.xz", tmp_path)


def arrays(path):
    return {m.key: m.array for m in read_members(path, path.parent) if m.array is not None}


def replace_in(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))


def failing_notes(saved, test):
    comparison = compare(saved / "whole.pt", test, jobs=0)
    assert {row.verdict for row in comparison.filter("failing")} == {"unreadable"}
    return {row.name: row.note for row in comparison.filter("failing")}


@pytest.mark.parametrize("folder", ["fsdp_1", "fsdp_3", "both_4"])
@pytest.mark.parametrize("golden", ["whole.pt", "fsdp_3"])
def test_every_value_pairs_by_its_name_whatever_the_ranks(saved, golden, folder):
    comparison = compare(saved / golden, saved / folder, jobs=0)
    assert comparison.passed and set(comparison.rows.column("verdict")) <= {"identical", "close"}
    names = {member.key for member in read_members(saved / "whole.pt", saved)}
    assert set(comparison.rows.column("test_name")) == names >= {"optimizer/param_groups/0/betas/1", "empty"}


@pytest.mark.parametrize("path", ["weights_2", "weights_2/.metadata"])
def test_against_safetensors(saved, path):
    comparison = compare(saved / "weights.safetensors", saved / path, jobs=0)
    assert comparison.passed and len(comparison.rows) == 8


def test_every_window_of_a_tensor_cut_on_both_axes(saved):
    ours, whole = (arrays(saved / name)["model/2.weight"] for name in ("both_4/.metadata", "whole.pt"))
    assert {origin for origin, _ in ours.pieces} == {(0, 0), (4, 0), (0, 6), (4, 6)}
    values = whole.load()
    for rows, columns in [
        (slice(0, 7), slice(0, 12)),
        (slice(3, 5), slice(5, 7)),
        (slice(6, 7), slice(0, 2)),
    ]:
        np.testing.assert_allclose(ours.window((rows, columns)), values[rows, columns], atol=1e-6)
    np.testing.assert_array_equal(np.concatenate(list(ours.chunks(5))), ours.load().ravel())


def test_a_window_opens_only_the_chunks_under_it(saved):
    weight = arrays(saved / "fsdp_3/.metadata")["model/0.weight"]
    (saved / "fsdp_3/__2_0.distcp").unlink()
    np.testing.assert_allclose(
        weight.window((slice(0, 8), slice(0, 8))),
        arrays(saved / "whole.pt")["model/0.weight"].load()[:8],
        atol=1e-6,
    )


def test_a_wrong_shard_is_found_in_a_folder_of_steps(saved):
    for run, folder in (("a", "fsdp_1"), ("b", "fsdp_3")):
        for step in (100, 200):
            shutil.copytree(saved / folder, saved / run / f"step-{step}")
    shard = arrays(saved / "fsdp_3/.metadata")["model/2.weight"].load()[3:6].tobytes()
    replace_in(saved / "b/step-200/__1_0.distcp", shard, bytes(len(shard)))
    comparison = compare(saved / "a", saved / "b", jobs=0)
    (row,) = comparison.filter("failing")
    assert (row.step, row.rank, row.name, row.test_zero) == (200, None, "model/2.weight", 36)
    assert not comparison.as_dict()["notices"]


def test_without_collectives_each_rank_describes_its_own_chunks(saved):
    comparison = compare(saved / "whole.pt", saved / "no_collectives_2", jobs=0)
    assert comparison.passed and not comparison.filter("verdict:only_golden")
    copies = comparison.filter("verdict:only_test").column("name")
    assert "model/3.weight@copy2" in copies and "model/0.weight@copy2" not in copies


def test_missing_metadata_fails_every_row(saved):
    (saved / "fsdp_3/.metadata").unlink()
    notes = failing_notes(saved, saved / "fsdp_3")
    assert len(notes) > 50 and all(
        ".metadata: missing, so the save did not finish" in n for n in notes.values()
    )


def test_a_missing_file_costs_the_values_in_it(saved):
    (saved / "fsdp_3/__2_0.distcp").unlink()
    notes = failing_notes(saved, saved / "fsdp_3")
    assert "__2_0.distcp: no such file" in notes["model/0.weight"]
    assert "model/4.bias" not in notes  # rank 2 has no row of it


def test_metadata_without_any_data_is_still_a_checkpoint(saved):
    (saved / "fsdp_1/__0_0.distcp").unlink()
    assert "no such file" in failing_notes(saved, saved / "fsdp_1")["optimizer/param_groups/0/betas/0"]


@pytest.mark.parametrize("rank", [0, 1], ids=["with values", "an empty one"])
def test_a_cut_file_costs_its_last_chunk(saved, rank):
    path = saved / f"fsdp_3/__{rank}_0.distcp"
    path.write_bytes(path.read_bytes()[:-10])
    (note,) = failing_notes(saved, saved / "fsdp_3").values()
    assert f"{path.name} is cut short" in note


def test_bytes_that_no_chunk_uses_fail(saved):
    with (saved / "fsdp_3/__1_0.distcp").open("ab") as file:
        file.write(bytes(5))
    assert "5 bytes of __1_0.distcp" in failing_notes(saved, saved / "fsdp_3")["(unread bytes)"]


def test_a_hole_is_named(saved):
    (saved / "no_collectives_2/__1.metadata").unlink()
    notes = failing_notes(saved, saved / "no_collectives_2")
    assert "leave a hole: they hold 42 of 84 elements" in notes["model/2.weight"]


@pytest.mark.parametrize(
    ("name", "problem"),
    [("../_0.distcp", "leads outside the dump"), ("a/1_0.distcp", "no .distcp file beside")],
)
def test_a_file_elsewhere_is_not_opened(saved, name, problem):
    (target := saved / "fsdp_3" / name).parent.mkdir(exist_ok=True)
    shutil.move(saved / "fsdp_3/__1_0.distcp", target)
    replace_in(saved / "fsdp_3/.metadata", b"__1_0.distcp", name.encode())
    assert problem in compare(saved / "whole.pt", saved / "fsdp_3", jobs=0).filter("model/0.weight")[0].note


def test_a_file_of_another_save_is_not_misread(saved):
    shutil.copy(saved / "fsdp_1/__0_0.distcp", saved / "weights_2/__1_0.distcp")
    rows = compare(saved / "weights.safetensors", saved / "weights_2", jobs=0).filter("0.weight")
    assert [row.verdict for row in rows] == ["unreadable"] and "__1_0.distcp" in rows[0].note


def test_a_file_left_from_a_save_with_more_ranks_is_mentioned(saved):
    shutil.copy(saved / "both_4/__3_0.distcp", saved / "fsdp_3")
    comparison = compare(saved / "whole.pt", saved / "fsdp_3", jobs=0)
    assert comparison.passed and "does not refer to __3_0.distcp" in comparison.as_dict()["notices"][0]


def test_compression_is_named(saved):
    assert "stream.zstd/1, which is not supported" in failing_notes(saved, saved / "zstd_2")["model/0.weight"]


def test_other_programs_metadata_is_no_checkpoint(tmp_path):
    np.save(tmp_path / "w.npy", np.ones(2))
    (tmp_path / ".metadata").write_text("version: 1")
    assert compare(tmp_path, jobs=0).rows.column("name") == ["w"]


def test_a_changed_chunk_is_not_answered_from_the_cache(saved, monkeypatch):
    monkeypatch.setattr("probe_tui.core.engine.pending.SETTLE_SECONDS", 0)
    runs, cache = (saved / "weights.safetensors", saved / "weights_2"), saved / "cache"
    assert compare(*runs, jobs=0, cache=cache).passed
    shard = arrays(saved / "weights_2/.metadata")["0.weight"].load()[6:].tobytes()
    replace_in(saved / "weights_2/__1_0.distcp", shard, bytes(len(shard)))
    assert not compare(*runs, jobs=0, cache=cache).passed


def test_reading_imports_no_torch(saved):
    code = (
        "import sys, probe_tui; assert probe_tui.compare(*sys.argv[1:], jobs=0).passed; print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, saved / "whole.pt", saved / "both_4"]
    assert "torch" not in subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
