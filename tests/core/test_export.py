import csv
import io

import numpy as np
import pytest
from builders import compare_arrays

from probe_tui import ProbeError
from probe_tui.core.report.saving import replacing


def exported(comparison):
    file = io.BytesIO()
    comparison.rows.export(file)
    return list(csv.DictReader(io.StringIO(file.getvalue().decode())))


def test_numbers_are_exact(tmp_path):
    golden = {"f": [-0.1 - 0.2], "i": np.uint64([2**64 - 1])}
    floats, integers = exported(compare_arrays(tmp_path, golden, golden | {"i": np.int64([-(2**63) + 1])}))
    assert (floats["golden_min"], floats["failing"], floats["step"]) == ("-0.30000000000000004", "false", "")
    assert integers["golden_max"] == str(2**64 - 1)
    assert integers["test_min"] == str(-(2**63) + 1)
    assert integers["max_abs"] == str(2**64 + 2**63 - 2)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+a", "'+a"),
        ("-a", "'-a"),
        (" @a", "' @a"),
        ('é,"b"', 'é,"b"'),
        ("a\x1bb", "a\ufffdb"),
    ],
)
def test_text_stays_text(tmp_path, name, cell):
    assert exported(compare_arrays(tmp_path, {name: [1]}, {name: [1]}))[0]["name"] == cell


def test_an_interrupted_write_leaves_the_old_file_and_no_litter(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize("folder", ["golden", "test", "link"])
def test_a_dump_is_never_written_to(tmp_path, folder):
    rows = compare_arrays(tmp_path, {"x": [1]}, {"x": [1]}).rows
    (tmp_path / "link").symlink_to(tmp_path / "test")
    with pytest.raises(ProbeError, match="part of the dump"):
        rows.export(tmp_path / folder / "rows.csv")
    assert not list(tmp_path.rglob("*.csv"))
