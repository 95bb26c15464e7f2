import json
from pathlib import Path

import pytest

from probe_tui.parsers.containers import read_members
from probe_tui.parsers.errors import DumpError

DATA = Path(__file__).parents[2] / "data" / "containers"


def members_of(folder, table, data):
    header = json.dumps(table).encode()
    (folder / "a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    return read_members(folder / "a.safetensors", folder)


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def test_reads_what_the_library_wrote():
    bias, weight = read_members(DATA / "model.safetensors", DATA)
    assert (bias.key, bias.array.dtype.name, weight.key, weight.array.shape) == (
        "b",
        "bfloat16",
        "w",
        (16, 8),
    )
    assert weight.array.load()[0, :2].tolist() == pytest.approx([0.9001563, 1.425533])


def test_narrow_floats_in_natural_order_without_metadata(tmp_path):
    table = {
        "__metadata__": {"format": "pt"},
        "layer10": entry("F8_E4M3", [1], 0, 1),
        "layer2": entry("F8_E5M2", [], 1, 2),
        "layer1": entry("BF16", [1, 1], 2, 4),
    }
    members = members_of(tmp_path, table, b"\x7e\x3c\x00\xc0")
    found = [(member.key, member.array.load().tolist()) for member in members]
    assert found == [("layer1", [[-2]]), ("layer2", 1), ("layer10", [448])]


def test_float4_has_its_first_number_in_the_low_bits(tmp_path):
    (member,) = members_of(tmp_path, {"w": entry("F4", [2, 3], 0, 3)}, b"\x21\x43\xf7")
    assert member.array.load().astype("f4").tolist() == [[0.5, 1, 1.5], [2, 6, -6]]
    assert member.array.window((slice(1, 2), slice(0, 2))).astype("f4").tolist() == [[2, 6]]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (entry("U8", [8], 1, 9), "cut short"),
        (entry("U8", [3], 0, 1), "does not match"),
        (entry("U8", [1], -1, 0), "damaged offsets"),
        (entry("F6_E2M3", [4], 0, 3), "F6_E2M3 is not supported"),
        (entry("F4", [4], 0, 1), "does not match"),
        ([], "damaged entry"),
    ],
)
def test_a_bad_entry_costs_one_member(tmp_path, bad, cause):
    first, second = members_of(tmp_path, {"bad": bad, "good": entry("U8", [1], 0, 1)}, b"\7\0")
    assert cause in first.problem
    assert second.array.load().tolist() == [7]


def test_a_huge_header_is_refused(tmp_path):
    (tmp_path / "a.safetensors").write_bytes(b"\xff" * 8 + b"{}")
    with pytest.raises(DumpError, match="header is larger"):
        read_members(tmp_path / "a.safetensors", tmp_path)
