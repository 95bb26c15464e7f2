import csv
import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

from probe_tui import ProbeError, compare, open_run

DATA = Path(__file__).parents[1] / "data" / "recsdk"
SAMPLE = Path(__file__).parents[2] / "sample_dumps" / "recsdk"
GOLDEN = SAMPLE / "golden"
PAIRS = {
    "faulty": (GOLDEN, SAMPLE / "test"),
    "shuffled_keys": (GOLDEN, DATA / "shuffled_keys"),
    "incomplete": (GOLDEN, DATA / "incomplete"),
    "dynamic_expansion": (DATA / "fixed_size", DATA / "dynamic_expansion"),
}
TABLE = "02dump_model/sparse-model-1/user_table"
LOOKUP = "04dump_op/*/0/*/*/0/GatherV2.user_table*"


@pytest.fixture
def dump(tmp_path):
    return shutil.copytree(SAMPLE / "test", tmp_path / "run [1] 模型")


def blocks(path):
    return [block for source in open_run(path).sources for block in source.read()]


def records(path):
    return {(b.step, b.rank, r.name): r for b in blocks(path) for r in b.slots}


def values(path):
    return {place: r.array.resolve().load().tolist() for place, r in records(path).items() if r.array}


def problems(path):
    return {place: record.problem for place, record in records(path).items() if record.problem}


def notices(path):
    return "\n".join([*open_run(path).notices, *(n for block in blocks(path) for n in block.notices)])


@pytest.mark.parametrize("case", PAIRS)
def test_verdicts_equal_upstream_where_it_is_right_and_the_truth_everywhere(case):
    rows = list(compare(*PAIRS[case], jobs=0).filter(""))
    with (DATA / "upstream.csv").open() as file:
        cells = [cell for cell in csv.DictReader(file) if cell["case"] == case]
    assert cells
    for cell in cells:
        step, ranks = int(cell["step"]), (int(cell["rank"]), None)
        ours = {
            r.verdict for r in rows if (r.step, r.category) == (step, cell["category"]) and r.rank in ranks
        }
        # Upstream crashes on the incomplete dump, or fails every batch for one missing file.
        if case != "incomplete":
            assert str(ours == {"identical"}) == cell["upstream"], cell
        expected = {"missing": {"only_golden"}, "unreadable": {"identical", "unreadable"}}
        if cell["truth"] == "differ":
            assert ours & {"close", "differs"}, cell
        else:
            assert ours == expected.get(cell["truth"], {"identical"}), cell


def test_stages_follow_cause():
    firsts = [(b.stage, b.rank, b.slots[0]) for b in blocks(GOLDEN) if b.step == 1 and not b.rank]
    assert [(rank, r.category, r.name) for _, rank, r in sorted(firsts, key=lambda first: first[0])] == [
        (0, "BatchDataSet", "category_ids"),
        (None, "SparseModel", "item_table/embedding"),
        (None, "DenseModel", "beta1_power"),
        (0, "Opdata", "user_table/lookup_table"),
        (0, "Loss", "loss"),
        (0, "Opdata", "user_table/update_grad"),
    ]


def test_settings_are_flat_text():
    settings = open_run(GOLDEN).settings
    assert settings["task_config.precision_dump_step"] == "[1, 2]"
    assert (settings["task_config.use_dp"], settings["dump_op_info.dump_mode"]) == ("false", "all")


def test_rows_and_keys_come_in_file_order():
    record = records(GOLDEN)[1, None, "user_table/embedding"]
    assert record.keys.load().tobytes() == (GOLDEN / TABLE / "key/slice.data").read_bytes()
    assert record.array.load().tobytes() == (GOLDEN / TABLE / "embedding/slice.data").read_bytes()
    assert record.shape == (44, 8)


def test_a_table_larger_than_memory_is_read_in_pieces(dump):
    rows = 1 << 32
    shutil.rmtree(dump / TABLE)
    for part, attribute, size in (("key", (rows, 8), 8), ("embedding", (rows, 16, 4), 64)):
        (dump / TABLE / part).mkdir(parents=True)
        (dump / TABLE / part / "slice.attribute").write_bytes(struct.pack(f"<{len(attribute)}q", *attribute))
        with (dump / TABLE / part / "slice.data").open("wb") as file:
            file.truncate(rows * size)  # a hole, which takes no disk
    table = records(dump)[1, None, "user_table/embedding"].array
    assert next(table.chunks(100)).size == 100
    assert table.window((slice(rows - 1, rows), slice(0, 2))).tolist() == [[0, 0]]


def test_converted_files_stand_in_for_raw_ones_but_never_override_them(dump):
    expected = values(dump)
    stale = next(dump.glob("04dump_op/*/0/*/*/0/dump_op_np/GatherV2.user_table*.output.0.npy"))
    content = stale.read_bytes()
    np.save(stale, np.zeros(3))
    assert values(dump) == expected
    stale.write_bytes(content)
    for raw in dump.glob("04dump_op/*/*/*/*/*/*.*"):
        raw.unlink()
    assert values(dump) == expected
    stale.unlink()
    assert "was not converted" in problems(dump)[1, 0, "user_table/lookup_table"]


@pytest.mark.parametrize(("encoding", "comma"), [("utf-8", ","), ("utf-8-sig", ";"), ("utf-16", "\t")])
def test_mapping_names_a_short_file_and_cannot_leave_the_folder(dump, encoding, comma):
    expected, raw = values(dump), next(dump.glob(LOOKUP))
    shutil.rmtree(raw.parent / "dump_op_np")
    raw.rename(raw.with_name("123456"))
    raw.with_name("mapping.csv").write_text(f"123456{comma}{raw.name}\r\n", encoding)
    assert values(dump) == expected
    raw.with_name("mapping.csv").unlink()
    assert "123456: a shortened name" in notices(dump)
    outside = raw.with_name("123456").rename(dump.parent / "outside")
    raw.with_name("mapping.csv").write_text(f"{outside},{raw.name}\n{'../' * 7}outside,{raw.name}\nodd\n")
    assert "no file of the op" in problems(dump)[1, 0, "user_table/lookup_table"]
    assert "mapping.csv:3" in notices(dump)


def test_op_folders_are_matched_exactly_across_graphs_and_devices(dump):
    expected, raw = values(dump), next(dump.glob(LOOKUP))
    other_graph = raw.parents[3] / "ge_default_20240807101999_41" / "5" / "0"
    other_graph.mkdir(parents=True)
    raw.rename(other_graph / raw.name)
    for device in list(dump.glob("04dump_op/*/*")):
        device.rename(device.with_name(str(int(device.name) + 4)))
    assert values(dump) == expected
    assert "devices 4, 5" in notices(dump)


@pytest.mark.parametrize(
    ("pattern", "content", "place", "words"),
    [
        (f"{TABLE}/embedding/slice.data", b"1234", (1, None, "user_table/embedding"), "cut short"),
        (f"{TABLE}/embedding/slice.attribute", b"", (1, None, "user_table/embedding"), "slice.attribute"),
        (f"{TABLE}/key/slice.data", None, (1, None, "user_table/LazyAdam_velocity"), "no such file"),
        ("02dump_model/model-1.index", None, (1, None, "02dump_model/model-1.index"), "no such file"),
        ("02dump_model/model-1.data*", None, (1, None, "beta1_power"), "model-1.data-00000-of-00001"),
        ("03dump_loss/1*", b'{"1": 0.', (2, 1, "loss"), "cut JSON"),
        ("03dump_loss/1*", b'{"1": null, "2": 1}', (1, 1, "loss"), "not a number"),
        ("01dump_dataset/*0_batch_1_label_0.npy", b"", (1, 0, "label_0"), "empty"),
        (LOOKUP, b"\x09\0\0\0\0\0\0\0", (1, 0, "user_table/lookup_table"), "cut short"),
        ("dump_info.json", b"{", (None, None, "dump_info.json"), "cut JSON"),
    ],
)
def test_damage_is_a_problem_in_its_place(dump, pattern, content, place, words):
    file = next(dump.glob(pattern))
    file.unlink()
    if content is not None:
        file.write_bytes(content)
    assert words in problems(dump)[place]
    assert (2, None, "user_table/embedding") in values(dump)


def test_an_interrupted_save_is_named(dump):
    (dump / TABLE / "embedding/slice_1.data").touch()
    assert problems(dump) == {
        (1, None, "user_table/embedding"): "the save was interrupted: slice_1.data was never merged"
    }


def test_what_the_settings_promise_and_the_dump_lacks_is_told(dump):
    assert notices(dump) == "04dump_op: of each op, only what it looked up or added is compared"
    shutil.rmtree(dump / "01dump_dataset")
    shutil.rmtree(dump / "02dump_model/sparse-model-2")
    (dump / "03dump_loss/0_rank_loss.json").write_text('{"1": NaN}')
    (dump / "03dump_loss/notes.txt").touch()
    for words in ("no BatchDataSet files", "SparseModel files for step 2", "no loss for step 2", "notes.txt"):
        assert words in notices(dump)
    loss = records(dump)[1, 0, "loss"]
    assert (loss.shape, loss.dtype, np.isnan(loss.array.load())) == ((), "float32", True)


def test_an_unknown_update_op_is_left_unchecked(dump):
    for raw in list(dump.glob("04dump_op/*/0/*/*/0/ScatterNdAdd.*user_table*")):
        raw.rename(raw.with_name(raw.name.replace("ScatterNdAdd.", "Fused.", 1)))
    for converted in list(dump.glob("04dump_op/*/*/*/*/*/dump_op_np")):
        shutil.rmtree(converted)
    record = records(dump)[1, 0, "user_table/update_grad"]
    assert (record.array, record.problem) == (None, "")
    assert "which input of Fused" in notices(dump)


def test_prototype_batches_and_incremental_saves(dump):
    np.save(dump / "01dump_dataset/data_batch_3_label_0.npy", [1])
    (dump / "02dump_model/sparse-model-2").rename(dump / "02dump_model/delta-sparse-model-2")
    assert {(3, 0, "label_0"), (2, None, "delta/user_table/embedding")} <= values(dump).keys()


def test_a_path_one_level_off(dump):
    assert values(dump.parent) == values(dump / "dump_info.json") == values(dump)
    assert {record.category for record in records(dump / "03dump_loss").values()} == {"Loss"}


def test_an_empty_dump_is_refused_by_name(tmp_path):
    (tmp_path / "01dump_dataset").mkdir()
    (tmp_path / "dump_info.json").write_text(json.dumps({"task_config": []}))
    with pytest.raises(ProbeError, match="RecSDK dump that holds no"):
        open_run(tmp_path)


def test_sources_name_every_file_they_depend_on():
    named = {file for source in open_run(GOLDEN).sources for file in source.files()}
    rest = {file.name for file in GOLDEN.rglob("*") if file.is_file() and file not in named}
    assert rest == {"checkpoint", "model-1.meta", "model-2.meta"}


def test_a_repeated_key_is_laid_to_its_own_run_and_lone_keys_reach_the_first_line(tmp_path):
    test = shutil.copytree(GOLDEN, tmp_path / "test")
    keys = np.fromfile(path := test / TABLE / "key/slice.data", np.int64)
    np.r_[keys[1], keys[1:]].tofile(path)
    for side, runs in (("test", (GOLDEN, test)), ("golden", (test, GOLDEN))):
        assert compare(*runs, jobs=0).suspects[0].note.startswith(f"{side} {TABLE}")
    np.r_[keys.max() + 1, keys[1:]].tofile(path)
    summary = compare(GOLDEN, test, jobs=0).as_dict()["summary"]
    assert summary.startswith("The runs agree where they pair") and "with keys in one run only" in summary
