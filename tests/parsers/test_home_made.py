"""Tables of numbers and JSON lists as people save them, and the files that only look like them."""

import gzip
import json
import os
import pickle
import tarfile
import zipfile

import ml_dtypes
import numpy as np
import pytest

from probe_tui import ProbeError, open_run
from probe_tui.parsers.containers import home_made, text_table
from probe_tui.parsers.containers.json_lists import holds_lists
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.plain import guessing
from probe_tui.parsers.model.rounding import Rounding

NAN, INF = np.nan, np.inf
TABLE = [[0.5, -1.25, 3.0], [0.0625, 2.5, -4.0], [7.0, 8.5, 9.0]]
CSV = "0.5,-1.25,3.0\n0.0625,2.5,-4.0\n7.0,8.5,9.0\n"
INDEXED = "".join(f"{at},{line}\n" for at, line in enumerate(CSV.split()))
GERMAN = CSV.replace(",", ";").replace(".", ",")


def block_of(folder, content, name="x.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    (block,) = open_run(folder / name).sources[0].read()
    return block


def arrays(folder, content, name="x.csv"):
    slots = block_of(folder, content, name).slots
    assert not slots.problem.is_set.any(), slots.problem.values
    return {slot.name: slot.array.load() for slot in slots if slot.array}


FORMS = {
    "commas": CSV,
    "commas and spaces": CSV.replace(",", ", "),
    "spaces": CSV.replace(",", "   "),
    "tabs": CSV.replace(",", "\t"),
    "tabs as padding": "".join(f"\t{line}\n" for line in CSV.replace(",", "\t\t").split("\n")),
    "bars": CSV.replace(",", "|"),
    "a decimal comma": GERMAN,
    "a decimal comma between spaces": GERMAN.replace(";", " "),
    "a decimal comma in quotes": "".join(f'"{line}"\n' for line in GERMAN.replace(";", '","').split()),
    "a comment": f"# shape (3, 3)\n{CSV}",
    "a heading": f"a,b,c\n{CSV}",
    "a title": f"Logits of run 7\n\na,b,c\n{CSV}",
    "pandas": f",0,1,2\n{INDEXED}",
    "pandas with names": f",a,b,c\n{INDEXED}",
    "pandas without an index": f"0,1,2\n{CSV}",
    "pandas without a heading": INDEXED,
    "pandas twice": f"Unnamed: 0,0,1,2\n{INDEXED}",
    "empty rows": "\n" + CSV.replace("\n", "\n\n,,\n"),
    "a separator at the end": CSV.replace("\n", ",\n"),
    "no last newline": CSV.strip(),
    "Excel": f"\ufeffsep=;\n{GERMAN};;\n".replace("\n", "\r\n"),
    "Excel's Unicode text": CSV.replace(",", "\t").encode("utf-16"),
    "exponents": CSV.replace("0.0625", "6.25E-02").replace("2.5", "0.25D+01"),
    "a typographic minus": CSV.replace("-", "−"),
    "gzip": gzip.compress(CSV.encode()),
    "JSON": json.dumps(TABLE, indent=1),
    "JSON lines": "".join(f"{row}\n\n" for row in TABLE),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(tmp_path, form):
    assert {name: it.tolist() for name, it in arrays(tmp_path, FORMS[form]).items()} == {"x": TABLE}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1.5\n2.5\n", [1.5, 2.5]),
        ("1.5 2.5\n", [1.5, 2.5]),
        ("7\n", [7]),
        ("1,5\n-0,25\n3\n", [1.5, -0.25, 3]),
        ("1,5\n2,-25\n", [[1, 5], [2, -25]]),
        ("0,1\n1,0\n2,0\n", [[0, 1], [1, 0], [2, 0]]),
        (f"{2**62 + 1}\n", [2**62 + 1]),
        ("16777217.0\n1.0\n", [16777217, 1]),
        ("nan -inf Infinity -nan(ind)\n", [NAN, -INF, INF, NAN]),
        ("a,b\n1.5,\n2.5,\n", [[1.5, NAN], [2.5, NAN]]),
        ('0\n1.5\n""\n#N/A\n', [1.5, NAN, NAN]),
        ("True,False\n", [1, 0]),
    ],
)
def test_values(tmp_path, text, values):
    np.testing.assert_array_equal(arrays(tmp_path, text)["x"], values)


def test_a_first_zero_is_a_value_outside_csv(tmp_path):
    assert arrays(tmp_path, "0\n1.5\n", "x.txt")["x"].tolist() == [0, 1.5]


def test_a_comma_that_may_be_either_is_mentioned(tmp_path):
    (notice,) = block_of(tmp_path, "1,5\n2,25\n").notices
    assert "1,5 is read as two integers" in notice


def test_too_few_decimals_are_mentioned(tmp_path):
    (notice,) = block_of(tmp_path, "0.000000\n-0.000002\n").notices
    assert "hardly show in 6 decimals" in notice


def test_what_is_set_aside_is_still_compared(tmp_path):
    ragged, shuffled = arrays(tmp_path, "1 2 3\n4 5\n"), arrays(tmp_path, ",a\n7,0.5\n3,1.5\n")
    assert (ragged["x"].tolist(), ragged["@line_lengths"].tolist()) == ([1, 2, 3, 4, 5], [3, 2])
    assert (shuffled["x"].tolist(), shuffled["@index"].tolist()) == ([0.5, 1.5], [7, 3])


@pytest.mark.parametrize("cell", ["oops", "1.234,5", "12%"])
def test_a_cell_that_is_no_number_is_named_with_its_line(tmp_path, cell):
    (slot,) = block_of(tmp_path, "# made today\n" + "1.5;2\n" * 500 + f"{cell};2\n").slots
    assert slot.problem == f"line 502 has {cell!r}, which is no plain number"


def test_a_spoilt_first_row_is_no_heading(tmp_path):
    assert "line 2 has 'ca. 1.5'" in block_of(tmp_path, f"a,b,c\nca. 1.5,2,3\n{CSV}").slots[0].problem


def test_a_table_beside_arrays_is_told_why_it_is_left_out(tmp_path):
    np.save(tmp_path / "w.npy", [1.0])
    (tmp_path / "x.csv").write_text("a,b\n(1.5),2\n(2.5),3\n")
    (block,) = open_run(tmp_path).sources[0].read()
    assert block.notices == ["x.csv: left out, since line 2 has '(1.5)', which is no plain number"]


@pytest.mark.parametrize("index", ["", ","])
def test_a_heading_may_be_as_wide_as_a_vocabulary(tmp_path, index):
    rows = [f"{at}," * len(index) + ",".join(["0.5"] * 10_000) for at in range(2)]
    text = "\n".join([index + ",".join(map(str, range(10_000))), *rows])
    assert arrays(tmp_path, text)["x"].tolist() == [[0.5] * 10_000] * 2


def test_batches_and_long_lines_make_one_array(tmp_path, monkeypatch):
    values = [0] * 20_000 + [0.5, NAN]
    assert arrays(tmp_path, ",".join(map(str, values)))["x"].shape == (len(values),)
    monkeypatch.setattr(text_table, "_BATCH_CHARS", 1000)
    np.testing.assert_array_equal(arrays(tmp_path, "\n".join(map(str, values)))["x"], values)
    monkeypatch.setattr(text_table, "MAX_VALUES", 1000)
    assert "more than 1,000 numbers" in block_of(tmp_path, "1\n" * 2000).slots[0].problem


@pytest.mark.parametrize(
    ("stored", "form", "dtype", "rounding"),
    [
        ("float32", "%.18e", "float32", None),
        ("float64", "%.18e", "float64", None),
        ("float32", "%.6f", "float32", Rounding(6, 7)),
        ("float32", "%.12f", "float32", Rounding(12, 13)),
        ("float64", "%.12f", "float64", Rounding(12, 13)),
        ("float32", "%.4g", "float32", Rounding(5, 4)),
        ("float32", "%d", "int64", None),
    ],
)
def test_the_digits_tell_the_dtype(tmp_path, stored, form, dtype, rounding):
    values = np.geomspace(0.011, 9.7, 400).astype(stored)[::-1]
    (slot,) = block_of(tmp_path, "\n".join(form % value for value in values)).slots
    assert (slot.dtype, slot.array.rounding) == (dtype, rounding)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_values_of_16_bits_get_their_lost_digits_back(tmp_path, dtype):
    values = np.linspace(0.1, 3, 100).astype(dtype).astype("f4")
    assert (arrays(tmp_path, "\n".join(f"{value:.6f}" for value in values))["x"] == values).all()


def test_an_array_travels_without_its_values_and_notices_a_change(tmp_path):
    (slot,) = block_of(tmp_path, "1.5\n" * 5000).slots
    packed = pickle.dumps(slot.array)
    home_made._recent.clear()
    assert len(packed) < 1000 and pickle.loads(packed).load().sum() == 7500
    home_made._recent.clear()
    (tmp_path / "x.csv").write_text("1.5\n")
    with pytest.raises(DumpError, match="has changed"):
        slot.array.load()


def test_json_gives_arrays_results_and_settings(tmp_path):
    content = {
        "device": "cuda",
        "tp": 2,
        "elapsed": 1.5,
        "loss": 0.25,
        "tokens": ["a", "b"],
        "out": {"logprobs": [None, -0.5], "hidden": [[0.5] * 8] * 2, "ragged": [[1], [2, 3]]},
        "top": [{"id": 1, "p": 0.5}, {"id": 2, "p": 0.25}],
        "best": [7, "cat"],
    }
    block = block_of(tmp_path, json.dumps(content), "x.json")
    assert block.settings == {"device": "cuda", "tp": "2", "elapsed": "1.5", "best/1": "cat"}
    assert {slot.name: (slot.dtype, slot.shape) if slot.array else slot.scalar for slot in block.slots} == {
        "loss": 0.25,
        "tokens": ("str", (2,)),
        "out/logprobs": ("float32", (2,)),
        "out/hidden": ("float32", (2, 8)),
        "out/ragged/0": ("int64", (1,)),
        "out/ragged/1": ("int64", (2,)),
        "best/0": 7,
        "top/id": ("int64", (2,)),
        "top/p": ("float32", (2,)),
    }


def test_json_is_recognised_wherever_its_start_ends(tmp_path):
    text = '[1.5, 2, 3, 4, 5, 6, 7], "\\u00e9": [-1.5e-07, NaN, -Infinity, null, true]}'
    assert all(holds_lists('{"a": ' + text[:end]) for end in range(20, len(text)))


def test_cut_json_is_unreadable(tmp_path):
    assert "line 3 is no JSON" in block_of(tmp_path, "[1.5]\n[2.5]\n[3.", "x.json").slots[0].problem
    assert "damaged or cut JSON" in block_of(tmp_path, "[1.5, 2.5, 3.", "x.json").slots[0].problem


NO_ARRAYS = {
    "metrics.csv": "step,loss\n1,0.5\n2,0.4\n",
    "history.json": '{"loss": [0.5, 0.4], "val_loss": [0.6, 0.5]}',
    "log_history.json": '[{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.4}]',
    "benchmark.csv": "batch,latency_ms\n1,0.5\n",
    "timings.txt": "0.51\n0.49\n",
    "latest_checkpointed_iteration.txt": "1000",
    "generation_config.json": '{"eos_token_id": [1, 2, 3]}',
    "options.json": '{"betas": [0.9, 0.99], "lr": 0.1, "name": "adam"}',
    "tokenizer.json": '{"ids": [1, 2, 3]}',
    "vocab.txt": "0\n1\n2\n",
    "README.txt": "1 2 3\n",
    "output.txt": "loading\n0.5\ndone\nsaving\n",
    "run.log": "1 2 3\n",
}


def test_what_lies_beside_arrays_stays_unread(tmp_path):
    np.save(tmp_path / "w.npy", [1.0])
    for name, text in NO_ARRAYS.items():
        (tmp_path / name).write_text(text)
    os.mkfifo(tmp_path / "pipe.txt")
    run = open_run(tmp_path)
    (block,) = run.sources[0].read()
    assert (block.slots.name.tolist(), [*run.notices, *block.notices], block.settings) == (["w"], [], {})


def test_curves_go_before_text_and_bare_bytes(tmp_path):
    (tmp_path / "predictions.txt").write_text("1 2 3\n")
    (tmp_path / "state.bin").write_bytes(bytes(8))
    assert open_run(tmp_path).format == "plain"
    (tmp_path / "metrics.csv").write_text(NO_ARRAYS["metrics.csv"])
    assert (open_run(tmp_path).format, open_run(tmp_path, "plain").format) == ("curves", "plain")


def test_listing_opens_one_file_for_all_steps(tmp_path, monkeypatch):
    for step in range(20):
        (tmp_path / f"out_step{step}.txt").write_text("1.5\n")
    opened = []
    monkeypatch.setattr(guessing, "reader_of", lambda path: opened.append(path) or True)
    assert ([source.step for source in open_run(tmp_path).sources], len(opened)) == (list(range(20)), 1)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model", b"\x08\x08\x12\x07pytorch\x1a\x052.3.0", "an ONNX model"),
        ("t.parquet", b"PAR1\x15\x04\0", "a Parquet table: np.save"),
        ("m.mat", b"MATLAB 5.0 MAT-file\0", "save it with -v7.3"),
        ("out.bin", b"\x89PNG\r\n\x1a\n\0", "an image"),
        ("w.bin", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("w.tensor", np.arange(9.0).tobytes(), "bare bytes: .* --raw-dtype"),
        ("run.log", b"layer 1 mean 0.53\nlayer 2 mean 0.1\n", "a text log"),
        ("p.csv", b"word,p\ncat,0.5\n", "a table: line 2 has 'cat'"),
        ("e.csv", b"a;b\n1.234,5;2,5\n", "a table: line 2 has '1.234,5'"),
        ("w.csv", b"word,next\ncat,sat\n", "a table with words"),
        ("d.json", b'{"p": [0.5, 0.1,]}', "damaged JSON: trailing comma at line 1"),
        ("t.csv", b"step,seconds\n1,0.5\n", "a table of steps or timings"),
        ("r.txt", b"[0.5, 0.1] were the scores\n", "a text log"),
        ("s.json", b'{"lr": 0.1}', "not mostly lists"),
        ("w.download", b"<!DOCTYPE html>\n<html>", "a web page"),
    ],
)
def test_anything_else_is_told_what_it_looks_like(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    for path, subject in ((tmp_path / name, "It"), (tmp_path, name)):
        with pytest.raises(ProbeError, match=f"no dump recognised. {subject} looks like .*{words}"):
            open_run(path)


def test_an_archive_is_to_be_unpacked(tmp_path):
    (tmp_path / "x.txt").write_text("1 2 3\n")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "x.txt", "x.txt")
    for name, mode in (("a.tar", "w"), ("a.tar.gz", "w:gz")):
        with tarfile.open(tmp_path / name, mode) as archive:
            archive.add(tmp_path / "x.txt", "x.txt")
    for name in ("a.zip", "a.tar", "a.tar.gz"):
        with pytest.raises(ProbeError, match="unpack it"):
            open_run(tmp_path / name)
