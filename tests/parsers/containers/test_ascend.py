import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from probe_tui import open_run
from probe_tui.parsers.containers import read_members
from probe_tui.parsers.containers.narrow import hifloat8_as_float32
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


def op_output(folder, dtype, shape, data):
    """The member of an op file with one output. All its numbers are below 128 * 128."""

    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    size = bytes([6 << 3, len(data) & 127 | 128, len(data) >> 7])
    header = field(1, b"2.0") + field(3, bytes([1 << 3, dtype]) + field(3, field(1, bytes(shape))) + size)
    (folder / RAW.name).write_bytes(len(header).to_bytes(8, "little") + header + data)
    (member,) = read_members(folder / RAW.name, folder)
    return member


@pytest.mark.parametrize(
    ("dtype", "shape", "data", "values"),
    [
        (4, [2], b"\1\2" + b"\xff" * 30, [1, 2]),
        (4, [], b"\1" + b"\xff" * 31, 1),
        (4, [], b"\1" * 600, [1] * 600),
        (0, [1], b"\1\xff", [1, -1]),
        (29, [1], b"\x81", [1, 0, 0, 0, 0, 0, 0, 1]),
        (29, [2, 2], b"\x9f", [[1, 0], [0, 1]]),
        (33, [5], bytes([0x08, 0x0C, 0x10, 0x98, 0x21]), [1, 1.5, 2, -0.5, 4.5]),
        (33, [4], bytes([0, 1, 0x6E, 0xEF]), [0, 2.0**-22, 2.0**15, -np.inf]),
    ],
    ids=[
        "padded",
        "padded scalar",
        "no shape",
        "undefined",
        "bytes of bits",
        "bits",
        "hifloat8",
        "its range",
    ],
)
def test_padding_and_further_dtypes(tmp_path, dtype, shape, data, values):
    assert op_output(tmp_path, dtype, shape, data).array.load().tolist() == values


def test_too_few_bytes_for_the_shape(tmp_path):
    assert "does not match" in op_output(tmp_path, 1, [3], bytes(8)).problem


def test_hifloat8_has_each_number_once():
    values = np.frombuffer(hifloat8_as_float32(), np.float32)
    assert len(set(values[np.isfinite(values)])) == 253


@pytest.mark.parametrize(
    ("relative", "name"),
    [
        ("Cast.net_Cast-op0.9.10.1735011096426340.output.0.ND.FLOAT.npy", "Cast.net_Cast-op0/output.0"),
        ("Add.op1.0.0.1735011096426340.input.1.DefaultFormat.npy", "Add.op1/input.1"),
        ("Parameter.fc.0.weight.0.0.1735011096426340.output.0.NCHW.npy", "Parameter.fc.0.weight/output.0"),
        (
            "20241201103000/0/ge_default_20241201103001_21/Add.a.3.7.1735011096403740.output.0.npy",
            "0/ge_default/Add.a/output.0",
        ),
        ("step0/pid41/dump_tensor_data/Module.fc.output.0.npy", "dump_tensor_data/Module.fc.output.0"),
        ("20241201103000/w.npy", "20241201103000/w"),
    ],
)
def test_names_are_the_same_in_every_run(tmp_path, relative, name):
    (tmp_path / relative).parent.mkdir(parents=True, exist_ok=True)
    np.save(tmp_path / relative, np.ones(2))
    assert names(tmp_path) == [name]
