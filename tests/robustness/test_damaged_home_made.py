"""Text, JSON and headerless arrays against damaged copies, and against text that is made to be awkward."""

import json
import random

import numpy as np
import pytest
from damage import DAMAGES, damaged
from rounds import rounds

from probe_tui import ProbeError, compare, open_run

VALUES = np.random.default_rng(0).normal(size=(12, 5)).astype("f4")
WRITERS = {
    "x.txt": lambda path: np.savetxt(path, VALUES),
    "x.csv": lambda path: np.savetxt(path, VALUES, "%.6f", ";", header="a;b;c;d;e", comments=""),
    "x.txt.gz": lambda path: np.savetxt(path, VALUES),
    "x.json": lambda path: path.write_text(json.dumps(VALUES.tolist())),
    "x.bin": VALUES.tofile,
}
WORDS = [
    *("0", "1", "2", "-0", "1.5", "1,5", ".e", "1e999", "1e-999", "nan", "-inf", "True", "null"),
    *("9" * 30, "0." + "0" * 400 + "1"),
    *'é٣"#[]{}:,;| \t\n\r\0\x0c\xa0',
]


@pytest.mark.parametrize("name", WRITERS)
def test_damage_costs_its_row_and_never_passes_other_values(tmp_path, name):
    golden, test = tmp_path / "a", tmp_path / "b"
    for run in (golden, test):
        run.mkdir()
        np.save(run / "whole.npy", VALUES)
    np.save(golden / "x.npy", VALUES)
    WRITERS[name](test / name)
    chance = random.Random(name)
    for damage in (*DAMAGES, *["cut", "flipped"] * rounds(4)):
        with damaged(test / name, damage, chance):
            comparison = compare(golden, test, jobs=0)
            rows = {row.name: row for row in comparison.rows}
            assert rows["whole"].verdict == "identical", damage
            assert "Error" not in rows["x"].note, damage
            if comparison.passed:  # it fell on a last digit, or on a heading
                np.testing.assert_allclose(rows["x"].load()[1], VALUES, atol=1e-3)


def test_any_text_is_read_or_refused(tmp_path):
    chance, path, read = random.Random(0), tmp_path / "x.csv", 0
    for _ in range(400):
        words = chance.sample(WORDS, chance.randint(2, 6))
        path.write_text("".join(chance.choices([*words, "1", "\n"], k=chance.randint(1, 30))), "utf-8")
        try:
            (block,) = open_run(path, "plain").sources[0].read()
        except ProbeError:
            continue
        for slot in block.slots:
            assert slot.problem or slot.array is None or slot.array.load().shape == slot.shape
            read += not slot.problem
    assert read > 20


@pytest.mark.parametrize("piece", ["1", "1,", "[", '"', "1 ", "_", '{"a":', "1e", "\t"])
def test_no_text_is_slow_to_recognise(tmp_path, piece):
    """At this length, a search that starts again at each character would take hours."""
    (tmp_path / "x.txt").write_text(piece * 1_000_000 + "!\n")
    with pytest.raises(ProbeError):
        if not compare(open_run(tmp_path / "x.txt", "plain"), jobs=0).passed:
            raise ProbeError("unreadable")
