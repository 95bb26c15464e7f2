import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from probe_tui import open_run
from probe_tui.parsers.containers import read_members
from probe_tui.parsers.containers.protobuf import Message
from probe_tui.parsers.errors import DumpError

SAMPLE = Path(__file__).parents[3] / "sample_dumps" / "recsdk"
GOLDEN, TEST = (next(SAMPLE.glob(f"{side}/04dump_op/*/0/*/*/0")) for side in ("golden", "test"))
RAW = min(GOLDEN.glob("GatherV2.*"))


def names(path):
    return [r.name for source in open_run(path).sources for block in source.read() for r in block.slots]


def test_raw_values_equal_the_converted_ones():
    for raw in TEST.glob("*.*"):
        members = read_members(raw, TEST)
        assert len(members) == 4
        for member in members:
            converted = np.load(TEST / "dump_op_np" / f"{raw.name}.{member.key}.npy")
            assert member.array.dtype == converted.dtype
            assert np.array_equal(np.atleast_1d(member.array.load()), converted)


def test_names_leave_out_ids_and_times():
    assert "GatherV2.user_table__user_table_lookup_gather_for_id_offsets/output.0" in names(GOLDEN)
    assert names(GOLDEN) == names(TEST / "dump_op_np")


def test_a_renamed_file_is_known_by_its_content(tmp_path):
    (tmp_path / "1234").write_bytes(RAW.read_bytes())
    assert names(tmp_path / "1234") == ["input.0", "input.1", "input.2", "output.0"]


@pytest.mark.parametrize("length", [0, 5, 40, -1])
def test_a_cut_file_is_refused(tmp_path, length):
    (tmp_path / RAW.name).write_bytes(RAW.read_bytes()[:length])
    with pytest.raises(DumpError, match=r"empty|cut short"):
        read_members(tmp_path / RAW.name, tmp_path)


def test_repeated_numbers_may_be_packed_or_not():
    assert (
        Message(b"\x0a\x03\x03\xac\x02").numbers(1) == Message(b"\x08\x03\x08\xac\x02").numbers(1) == [3, 300]
    )


def test_fuzzed_header_raises_only_plain_errors(tmp_path):
    content, chance, path = RAW.read_bytes(), random.Random(0), tmp_path / RAW.name
    header_end = 8 + int.from_bytes(content[:8], "little")
    for _ in range(1000):
        at, noise = chance.randrange(header_end), chance.randbytes(chance.randint(1, 3))
        path.write_bytes(content[:at] + noise + content[at + len(noise) :])
        with suppress(DumpError):
            for member in read_members(path, tmp_path):
                assert member.problem or member.array.load().shape == member.array.shape
