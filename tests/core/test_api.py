import ml_dtypes
import numpy as np
import pytest
from builders import by_name, calls, compare_arrays, compare_traces

from probe_tui import ProbeError, compare, open_run


@pytest.fixture(scope="module")
def sample(sample_pair):
    return compare(*sample_pair, jobs=0)


def test_the_first_suspect_of_the_sample_is_its_layer_norm(sample):
    suspect = sample.suspects[0]
    assert not sample.passed
    assert (suspect.step, suspect.rank) == (0, 1)
    assert suspect.name.startswith("Functional.layer_norm.1.forward")


def test_rows_come_by_step_then_place_then_rank(sample):
    steps = sample.rows.column("step")
    assert steps == sorted(steps)
    assert sample.rows[:4].column("rank") == [0, 1, 0, 1]
    assert sum(sample.counts.values()) == len(steps)


def test_a_row_loads_the_arrays_that_its_figures_describe(sample):
    row = sample.filter("failing role:output")[-1]
    golden, test = (array.astype(np.float64) for array in row.load())
    assert row.rel_l2 == pytest.approx(np.linalg.norm(test - golden) / np.linalg.norm(golden))
    assert row.as_dict()["n_diff"] == np.sum(golden != test)
    assert row.golden_source.endswith(f"dump_tensor_data/{row.name}.pt")


def test_worker_processes_give_the_same_rows(sample_pair):
    rows = compare(*map(open_run, sample_pair), steps=[1], jobs=2).rows
    alone = compare(*sample_pair, steps=[1], jobs=0).rows
    for column in ("name", "rank", "verdict", "max_abs"):
        assert rows.column(column) == alone.column(column)


def test_statistics_load_as_nothing(tmp_path):
    assert compare_traces(tmp_path, calls("abs"), calls("abs")).rows[0].load() == (None, None)


def test_misuse_is_explained(tmp_path):
    rows = compare_arrays(tmp_path, {"x": [1]}, {"x": [1]}).rows
    with pytest.raises(ProbeError, match="choose from step"):
        rows.column("size")
    with pytest.raises(ProbeError, match="choose from tensors"):
        rows.export(tmp_path / "rows.csv", view="pie")
    with pytest.raises(ProbeError, match="choose from fp32"):
        compare(tmp_path / "test", precision="half")
    (tmp_path / "test/x.npy").unlink()
    with pytest.raises(ProbeError, match=r"test x\.npy"):
        rows[0].load()


def test_load_converts_only_when_asked(tmp_path):
    values = np.linspace(0.3, 1, 4000)
    arrays = {"w": values.astype(ml_dtypes.bfloat16), "z": values * 1j, "text": ["a"]}
    rows = by_name(compare_arrays(tmp_path, arrays, arrays | {"w": values.astype("f2")}))
    assert [array.dtype.name for array in rows["w"].load()] == ["bfloat16", "float16"]
    for dtype in ("float32", np.float32):
        assert [(a.dtype, round(float(a.mean()), 2)) for a in rows["w"].load(dtype=dtype)] == [
            ("f4", 0.65)
        ] * 2
    assert rows["w"].load(dtype="bfloat16")[1].dtype == ml_dtypes.bfloat16
    for name, dtype in (("w", "nonsense"), ("z", "float32"), ("text", "float32")):
        with pytest.raises(ProbeError, match=f"cannot be converted to {dtype}"):
            rows[name].load(dtype=dtype)
