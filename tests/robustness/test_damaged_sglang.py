"""SGLang's dumps: damage costs its rows, gives a plain message, and never a quiet pass."""

import random
import shutil
from contextlib import suppress

import pytest
from damage import DAMAGES, SAMPLE_FOLDER, damaged
from sglang_dumps import PASSES, Model, write_passes

import probe_tui
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.sglang.dims import parse_dims
from probe_tui.parsers.registry import open_run


@pytest.fixture(params=["dumper", "passes"])
def runs(request, tmp_path):
    if request.param == "passes":
        return [write_passes(tmp_path / side, Model(), 2, PASSES[:2]) for side in ("golden", "test")]
    shutil.copytree(SAMPLE_FOLDER / "sglang", tmp_path / "sample")
    for file in (tmp_path / "sample").glob("*/*dump_index=1[12]___*"):  # the fault, and what follows it
        file.unlink()
    return tmp_path / "sample" / "golden", tmp_path / "sample" / "test"


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_reported(runs, damage):
    chance = random.Random(damage)
    for path in chance.sample(sorted(runs[1].rglob("*.pt")), 2):
        with damaged(path, damage, chance):
            result = probe_tui.compare(*runs, jobs=0)
        if damage == "deleted":
            assert not result.passed or "left-out data" in result.report().splitlines()[0]
        elif damage != "flipped":  # a bit may fall on padding
            assert {row.verdict for row in result.filter("failing")} <= {"unreadable", "only_test"}
            assert any(path.name in row.note for row in result.filter("failing"))


@pytest.mark.filterwarnings("ignore")  # Python remarks on odd escapes in a pickle
def test_a_flipped_bit_gives_blocks_or_a_plain_error(runs):
    source, chance = open_run(runs[1]).sources[0], random.Random(0)
    assert len(source.read()[0].slots) >= 10
    for _ in range(40):
        with damaged(chance.choice(sorted(source.files())), "flipped", chance), suppress(DumpError):
            source.read()


def test_garbled_dims_are_obeyed_or_refused():
    chance, text = random.Random(0), "b s[cp:zigzag,sp] 1 (heads*d)[tp:partial] # ep:replicated dp:=moe_dp"
    groups, obeyed = dict.fromkeys(("cp", "sp", "tp", "ep", "moe_dp"), (1, 2)), 0
    for _ in range(2000):
        start = chance.randrange(len(text))
        garbled = (
            text[:start] + chance.choice(["", *text, "\0", "[" * 400]) + text[start + chance.randrange(3) :]
        )
        with suppress(DumpError):
            spread = parse_dims(garbled, (2, 4, 1, 8), groups, tuple)
            assert len(spread.axes) == 4
            obeyed += 1
    assert 0 < obeyed < 2000
