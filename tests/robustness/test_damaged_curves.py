"""Each form of curves against a damaged copy: damage costs its own records, and is always mentioned."""

import json
import random

import pytest
from curve_files import EVENTS, FORMS, training, write
from damage import DAMAGES, SAMPLE_FOLDER, damaged
from rounds import rounds

RUN = training(30)
LOSS = "of damaged or left-out data"
each_form = pytest.mark.parametrize("form", FORMS)


@each_form
def test_damage_never_crashes_nor_passes_unmentioned(command, tmp_path, form):
    golden, test = (write(tmp_path / side / form, RUN) for side in "ab")
    chance = random.Random(form)
    for damage in (*DAMAGES, *["cut", "flipped"] * rounds(12)):
        with damaged(test, damage, chance):
            result = command(golden, test.parent, "--json")
        assert "Traceback" not in result.output and "internal" not in result.output, damage
        if result.exit_code == 2:
            assert str(test.parent) in result.output
        # Text has no checksum, and a flipped bit may fall on a last digit or a timing.
        elif result.exit_code == 0 and (damage != "flipped" or form == EVENTS):
            assert LOSS in json.loads(result.output)["summary"], damage


@each_form
def test_a_cut_costs_only_the_last_record(command, tmp_path, form):
    golden, test = (write(tmp_path / side / form, RUN) for side in "ab")
    whole = test.read_bytes()
    for lost in (9, 20):
        test.write_bytes(whole[:-lost])
        report = json.loads(command(golden, test, "--json").output)
        assert report["status"] == "pass"
        assert report["counts"]["identical"] >= 3 * 29
        assert LOSS in report["summary"]


def test_events_behind_damage_are_read(command, tmp_path):
    golden, test = (write(tmp_path / side / EVENTS, RUN) for side in "ab")
    whole = test.read_bytes()
    test.write_bytes(whole[:1000] + bytes(60) + whole[1060:])
    report = json.loads(command(golden, test, "--json").output)
    assert report["counts"]["identical"] >= 3 * 30 - 2
    assert "damage at byte" in report["notices"][0]


def test_another_form_stands_in_for_a_damaged_one(command, tmp_path):
    golden = SAMPLE_FOLDER / "curves/golden"
    for file in ("trainer_state.json", "metrics.csv"):
        write(tmp_path / file, (golden / file).read_bytes() * (file == "metrics.csv"))
    result = command(golden / "metrics.csv", tmp_path)
    assert result.exit_code == 0
    assert "test trainer_state.json: the file is empty" in result.output
    assert command(golden, tmp_path / "trainer_state.json").output.startswith(
        "Unreadable: test trainer_state"
    )
