"""Text and headerless files against arrays that know their dtype and shape, and against each other."""

import json
import time

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

from probe_tui import ProbeError, compare
from probe_tui.core.engine import pending
from probe_tui.tui.cli import main

CHANCE = np.random.default_rng(0)
X = CHANCE.normal(size=(2, 16, 48)).astype("f4")
HEALTHY = (X * (1 + 1e-6 * CHANCE.normal(size=X.shape))).astype("f4")


def save(path, values, form="%.18e"):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, values)
    elif path.suffix == ".txt":
        np.savetxt(path, values.reshape(-1, values.shape[-1]), form)
    elif path.suffix == ".json":
        path.write_text(json.dumps(values.tolist()))
    else:
        values.tofile(path)
    return path


def only_row(*runs, **options):
    (row,) = compare(*runs, jobs=0, **options).rows
    return row


@pytest.mark.parametrize("form", ["%.18e", "%.6f", "%.3f", "%.4g"])
@pytest.mark.parametrize("golden", ["g.npy", "g.txt"])
@pytest.mark.parametrize("size", [1, 0.02])
def test_lost_digits_pass_and_anything_beyond_them_fails(tmp_path, form, golden, size):
    golden, healthy = save(tmp_path / golden, X * size, form), HEALTHY * size
    one_off = healthy.copy()
    one_off[1, 3, 5] += 0.004
    for values, fails in ((healthy, False), (one_off, True), (healthy + np.float32(0.001), True)):
        assert only_row(golden, save(tmp_path / "t.txt", values, form)).failing == fails


def test_the_figures_stay_those_of_the_files(tmp_path):
    runs = save(tmp_path / "g.npy", X), save(tmp_path / "t.txt", X, "%.2f")
    row = only_row(*runs)
    assert (row.verdict, round(row.max_abs, 3)) == ("close", 0.005) and "last digit" in row.note
    assert only_row(*runs, atol=1e-3).failing and not only_row(*runs, atol=6e-3).failing


def test_a_few_short_numbers_are_taken_at_their_word(tmp_path):
    ours, theirs = np.array([0.1, 0.2, 0.3, 0.4, 0.5]), np.array([0.1, 0.2, 0.3, 0.4, 0.6])
    assert only_row(save(tmp_path / "g.json", ours), save(tmp_path / "t.json", theirs)).failing


@pytest.mark.parametrize("name", ["t.txt", "t.json", "t.bin"])
def test_ids_must_be_equal(tmp_path, name):
    ids = np.arange(100_000, 100_064)
    golden = save(tmp_path / "g.npy", ids)
    assert only_row(golden, save(tmp_path / name, ids)).verdict == "identical"
    assert only_row(golden, save(tmp_path / name, ids + (ids == 100_003))).verdict == "differs"


@pytest.mark.parametrize(
    ("shape", "verdict"),
    [*((it, "identical") for it in ((-1, 1), (1, -1), (32, 48), (2, 768))), ((48, 32), "shape")],
)
@pytest.mark.parametrize("other", ["g.npy", "g.json"])
def test_text_takes_a_shape_whose_axes_it_joins(tmp_path, shape, verdict, other):
    runs = save(tmp_path / other, X), save(tmp_path / "t.txt", X.reshape(shape))
    assert only_row(*runs).verdict == only_row(*runs[::-1]).verdict == verdict


def test_a_text_beside_its_array_keeps_its_ending_and_needs_no_partner(tmp_path):
    for name in ("a/w.npy", "b/w.npy", "b/w.json"):
        save(tmp_path / name, X)
    comparison = compare(tmp_path / "a", tmp_path / "b", jobs=0)
    assert comparison.passed and comparison.rows.column("name") == ["w", "w.json"]


@pytest.mark.parametrize(
    ("theirs", "own", "given"),
    [
        ("float32", "float32", None),
        ("float32", "float32", "int8"),
        ("float64", "float32", None),
        ("float16", "float16", None),
        ("float32", ml_dtypes.bfloat16, "bf16"),
        ("float16", ml_dtypes.bfloat16, ml_dtypes.bfloat16),
    ],
)
def test_a_headerless_file_takes_what_it_lacks(tmp_path, theirs, own, given):
    runs = (
        save(tmp_path / "a/x.npy", X.astype(theirs)).parent,
        save(tmp_path / "b/x.raw", X.astype(own)).parent,
    )
    for side in (0, 1):
        row = only_row(*runs[:: 1 - 2 * side], raw_dtype=given)
        loaded = row.load()[1 - side]
        assert not row.failing and (loaded.dtype, loaded.shape) == (own, X.shape)


@pytest.mark.parametrize(
    ("values", "words"),
    [(X.astype("f2"), "give --raw-dtype float16 or bfloat16"), (X.ravel()[1:], "6,140 bytes are not")],
)
def test_a_size_that_does_not_tell_is_unreadable(tmp_path, values, words):
    row = only_row(save(tmp_path / "g.npy", X), save(tmp_path / "t.bin", values))
    assert row.verdict == "unreadable" and "t.bin" in row.note and words in row.note


def test_two_headerless_files_need_the_flag(tmp_path):
    paths = [str(save(tmp_path / name, values)) for name, values in (("g.bin", X), ("t.bin", HEALTHY))]
    for flags, status, words in (
        ([], 2, "--raw-dtype float32"),
        (["--raw-dtype", "fp32"], 0, "1 close"),
        (["--raw-dtype", "real"], 2, "choose from"),
    ):
        result = CliRunner().invoke(main, [*paths, "--jobs", "0", *flags])
        assert result.exit_code == status and words in result.output
    compare(*paths, jobs=0, raw_dtype="f32").rows.export(tmp_path / "finding.md")
    assert "--raw-dtype float32" in (tmp_path / "finding.md").read_text()


def test_one_run_is_examined_with_the_flag(tmp_path):
    path = save(tmp_path / "x.bin", np.array([1, np.nan, 2], "f4"))
    assert only_row(path, raw_dtype="float32").verdict == "nonfinite"
    assert "no whole number of float64" in only_row(path, raw_dtype="float64").note
    with pytest.raises(ProbeError, match="--raw-dtype"):
        only_row(path)


def test_without_a_dtype_they_are_compared_as_bytes_beside_the_arrays(tmp_path):
    for side, values in (("a", X), ("b", -X)):
        save(tmp_path / side / "in.npy", X)
        save(tmp_path / side / "out.bin", values)
    report = compare(tmp_path / "a", tmp_path / "b", jobs=0).as_dict()
    assert report["status"] == "pass" and "out.bin was not read, and differs" in report["summary"]
    assert not compare(tmp_path / "a", tmp_path / "b", jobs=0, raw_dtype="float32").passed


def test_each_dtype_has_its_own_stored_result(tmp_path, monkeypatch):
    monkeypatch.setattr(pending, "SETTLE_SECONDS", 0)
    runs = save(tmp_path / "g.bin", X), save(tmp_path / "t.bin", HEALTHY)
    time.sleep(0.05)  # for the file system's clock to move on
    verdicts = [only_row(*runs, raw_dtype=it, cache=tmp_path / "cache").verdict for it in ("fp32", "int32")]
    assert verdicts == ["close", "differs"] and any((tmp_path / "cache").iterdir())


def test_a_mapping_file_and_ranks_apply(tmp_path):
    for rank in (0, 1):
        save(tmp_path / f"a/rank{rank}/logits.npy", X[rank, : rank + 1])
        save(tmp_path / f"b/rank{rank}/out.bin", X[rank, : rank + 1])
    (tmp_path / "names.map").write_text("out -> logits\n")
    comparison = compare(tmp_path / "a", tmp_path / "b", jobs=0, maps=tmp_path / "names.map")
    assert comparison.rows.column("verdict") == ["identical"] * 2
