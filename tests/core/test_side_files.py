"""What a script saves beside its tensors must not fail the run, and its results must not pass unseen."""

import json
import pickle
import shutil

import numpy as np
import pytest
from damage import SAMPLE_FOLDER

import probe_tui

X = np.random.default_rng(0).normal(size=(8, 16)).astype("f4")


def compare(*paths, **options):
    return probe_tui.compare(*paths, jobs=0, cache=False, **options)


def summary(result):
    return result.as_dict()["summary"]


def runs(tmp_path, *sides):
    for folder, files in zip(("golden", "test"), sides, strict=True):
        (tmp_path / folder).mkdir()
        for name, content in files.items():
            if isinstance(content, np.ndarray):
                np.save(tmp_path / folder / name, content)
            else:
                (tmp_path / folder / name).write_bytes(
                    content.encode() if isinstance(content, str) else content
                )
    return tmp_path / "golden", tmp_path / "test"


NOTES = {
    "job_id.txt": lambda n: f"{1000 + n}\n",
    "gpus.json": lambda n: json.dumps(list(range(n, n + 8))),
    "seeds.txt": lambda n: " ".join(map(str, range(n, n + 40))),
    "timings.pkl": lambda n: pickle.dumps([n + i / 7 for i in range(30)]),
}


@pytest.mark.parametrize("name", NOTES)
@pytest.mark.parametrize("on_both_sides", [True, False])
def test_a_note_beside_arrays_is_named_and_does_not_fail(tmp_path, name, on_both_sides):
    test = {"x.npy": X} | ({name: NOTES[name](2)} if on_both_sides else {})
    result = compare(*runs(tmp_path, {"x.npy": X, name: NOTES[name](1)}, test))
    assert result.passed
    assert f"{name} was not read" in summary(result)


@pytest.mark.parametrize(
    "golden", [{"loss.npy": np.float32([1.5])}, {"loss.txt": "1.5\n" * 20}], ids=["array", "longer"]
)
def test_a_short_file_counts_if_its_partner_is_a_tensor(tmp_path, golden):
    result = compare(*runs(tmp_path, {"x.npy": X} | golden, {"x.npy": X, "loss.txt": "2.5\n"}))
    assert [(row.name, row.test_name) for row in result.filter("loss")] == [("loss", "loss")]
    assert not result.passed


def test_ten_logits_are_a_tensor(tmp_path):
    sides = ({"x.npy": X, "vocab_logits.txt": "\n".join(map(str, row[:10]))} for row in X[:2])
    assert compare(*runs(tmp_path, *sides)).suspects[0].name == "vocab_logits"


def test_paths_and_timings_in_a_pickle_are_settings(tmp_path):
    sides = ({"r.pkl": pickle.dumps({"out": X, "elapsed": n / 3, "folder": f"run{n}"})} for n in (1, 2))
    result = compare(*runs(tmp_path, *sides))
    assert result.passed
    assert "2 changed settings" in summary(result)


def test_zeros_in_json_are_not_rounded_probabilities(tmp_path):
    zeros = json.dumps([0.0] * X.size)
    assert not compare(*runs(tmp_path, {"p.npy": np.abs(X.ravel()) / 1000}, {"p.json": zeros})).passed


def test_digits_that_hide_the_values_leave_the_row_unchecked(tmp_path):
    text = "\n".join(f"{value:.4f}" for value in X.ravel() / 1e6)
    result = compare(*runs(tmp_path, {"x.npy": X, "g.npy": X / 1e6}, {"x.npy": X, "g.txt": text}))
    assert [(row.verdict, "too few digits" in row.note) for row in result.filter("name:g")] == [
        ("unchecked", True)
    ]


def test_a_pass_says_how_much_its_digits_hide(tmp_path):
    text = "\n".join(f"{value:.1f}" for value in X.ravel())
    assert "would show from about 3.1%" in summary(compare(*runs(tmp_path, {"x.npy": X}, {"x.txt": text})))


def test_a_column_that_was_taken_for_an_index_is_explained(tmp_path):
    table = np.column_stack([np.arange(8), X]).astype("f4")
    text = "\n".join(" ".join(f"{value:g}" for value in row) for row in table)
    assert "taken for an index" in compare(*runs(tmp_path, {"x.npy": table}, {"x.txt": text})).report()


@pytest.mark.parametrize(
    "line",
    [
        "INFO: Started server process [{}]\n",
        "devices seen [0, {}]\n",
        "latencies: [0.1, 0.{}]\n",
        "[0.12{}] ",
    ],
)
def test_a_log_s_own_brackets_are_no_tensors(tmp_path, line):
    result = compare(*runs(tmp_path, *({"r.log": f"{line.format(n)}h {X[0]!r}\n"} for n in (1, 2))))
    assert [(row.name, row.verdict) for row in result.filter("")] == [("h", "identical")]


def test_a_log_with_plain_numbers_is_not_called_identical(tmp_path):
    result = compare(*runs(tmp_path, *({"r.log": f"h {X[0]!r}\nloss {it}\n"} for it in (1.5, "nan"))))
    assert summary(result).startswith("What was compared is equal")
    assert "loss on line" in result.report()


def test_a_log_of_only_integers_is_read(tmp_path):
    assert not compare(*runs(tmp_path, *({"r.log": f"ids {np.arange(n, n + 40)}\n"} for n in (1, 2)))).passed


def test_a_file_beside_the_checkpoint_needs_no_partner_in_a_gguf_file(tmp_path):
    source = shutil.copytree(SAMPLE_FOLDER / "gguf/golden", tmp_path / "source")
    np.save(source / "prompt.npy", X)
    rows = compare(source, SAMPLE_FOLDER / "gguf/test").filter("prompt")
    assert [(row.verdict, row.failing) for row in rows] == [("only_golden", False)]


def test_declared_replicas_must_agree_within_one_run():
    assert compare(SAMPLE_FOLDER / "sglang/test", replicas=True).suspects[0].name == "mlp_output[layer_id=1]"
