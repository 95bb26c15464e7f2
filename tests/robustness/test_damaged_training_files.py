"""Distributed checkpoints and the monitor's files: damage gives a plain message, and never a quiet pass."""

import json
import random
import shutil
from contextlib import suppress

import pytest
from archives import unpack
from damage import DAMAGES, damaged
from rounds import rounds

from probe_tui.parsers.containers import read_members
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.registry import open_run

TRIALS = rounds(100)
ARCHIVES = {"weights_2": "dcp/checkpoints.tar.xz", "golden": "msprobe_monitor/runs.tar.xz"}


@pytest.mark.parametrize("sample", ARCHIVES)
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_reported(command, tmp_path, sample, damage):
    whole, chance = unpack(ARCHIVES[sample], tmp_path) / sample, random.Random(damage)
    copy = shutil.copytree(whole, tmp_path / "copy")
    for path in chance.sample(sorted(filter(lambda path: path.is_file(), copy.rglob("*"))), 3):
        with damaged(path, damage, chance):
            result = command(whole, copy, "--json")
        summary = json.loads(result.output)["summary"]
        # A flipped bit may fall on padding, or on a last digit.
        if damage != "flipped":
            assert result.exit_code == 1 or "left-out data" in summary or "one run only" in summary, path.name


def readable_arrays(folder):
    arrays = {}
    with suppress(DumpError, OSError):
        for member in read_members(folder / ".metadata", folder):
            with suppress(DumpError, OSError):
                if member.array is not None:
                    arrays[member.key] = [chunk.tobytes() for chunk in member.array.chunks(64)]
    return arrays


@pytest.mark.filterwarnings("ignore")  # Python remarks on odd escapes in a pickle
@pytest.mark.parametrize("file", [".metadata", "__1_0.distcp"])
def test_a_checkpoint_gives_its_own_values_or_a_plain_error(tmp_path, file):
    folder, chance = unpack(ARCHIVES["weights_2"], tmp_path) / "weights_2", random.Random(0)
    whole = readable_arrays(folder)
    assert len(whole) == 8
    for _ in range(TRIALS):
        with damaged(folder / file, "cut", chance):
            assert all(values == whole[key] for key, values in readable_arrays(folder).items())
        with damaged(folder / file, "flipped", chance):
            readable_arrays(folder)


def test_a_cut_table_gives_its_own_figures_and_a_flipped_one_raises_nothing(tmp_path):
    (path,) = unpack(ARCHIVES["golden"], tmp_path).glob("golden/*/actv_grad_0-2.csv")
    (source,), chance = open_run(path).sources, random.Random(0)

    def figures():
        return {(b.step, s.name): repr(s.stats) for b in source.read() for s in b.slots if s.stats}

    whole = figures()
    assert len(whole) == 48
    for _ in range(TRIALS):
        with damaged(path, "cut", chance):
            assert figures().items() <= whole.items()
        with damaged(path, "flipped", chance):
            figures()
