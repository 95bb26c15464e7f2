import gzip
import json
import math

import pytest

from probe_tui.parsers import text
from probe_tui.parsers.errors import DumpError


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "log").write_bytes(content)
        return tmp_path / "log"

    return write


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_lines_are_the_same_however_they_were_saved(file, monkeypatch, encoding, newline, pack):
    monkeypatch.setattr(text, "_PIECE_CHARS", 3)
    path = file(pack("a \x1b[31m权重\x1b[0m\n\ncut".replace("\n", newline).encode(encoding)))
    assert list(text.read_lines(path)) == ["a 权重\n", "\n", "cut"]


def test_stray_bytes_are_replaced(file):
    assert text.read_text(file(b"loss \xff 1")) == "loss \ufffd 1"


@pytest.mark.parametrize("start", [b"\xe9t\xe9s", b"\0", bytes(2), bytes(5000), b"x" * (3 << 20)], ids=len)
def test_a_log_is_utf_8_whatever_comes_first(file, start):
    assert list(text.read_lines(file(start + "log\n权重\n".encode())))[1] == "权重\n"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("rules", [0, 100_000])
def test_typed_text_may_be_gbk(file, pack, rules):
    content = "a: b\n" * rules + "权重: w\n"
    assert text.read_text(file(pack(content.encode("gbk")))).endswith("权重: w\n")


@pytest.mark.parametrize("content", ["w: ×\n", "β: w\n", "^权重\\.(.*)$ -> \\1\n", "a+AGE-b: é"])
def test_typed_utf_8_is_never_taken_for_gbk(file, content):
    assert text.read_text(file(content.encode())) == content


def test_the_head_has_no_colour_codes(file):
    assert text.read_head(file(b"\x1b[1mstep 1"), 8) == "step"


def test_an_endless_line_is_refused(file, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_CHARS", 10)
    with pytest.raises(DumpError, match="line is longer"):
        list(text.read_lines(file(b"x" * 11)))


def test_a_gzip_bomb_is_refused(file, monkeypatch):
    monkeypatch.setattr(text, "_ALWAYS_ALLOWED_CHARS", 1000)
    with pytest.raises(DumpError, match="inflates"):
        text.read_text(file(gzip.compress(bytes(1 << 22))))


def test_json_may_hold_nan_and_infinity(file):
    nan, infinity = text.read_json(file(b"[NaN, -Infinity]"))
    assert math.isnan(nan)
    assert infinity == -math.inf


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "content", ["{}", '["权重"]', r'["\ud83d\ude00", "\\udc80"]', "9" * 400, "[" * 200 + "]" * 200], ids=len
)
def test_json_is_read_as_python_reads_it(file, content, encoding):
    assert text.read_json(file(content.encode(encoding))) == json.loads(content)


def test_an_escaped_stray_byte_costs_one_character(file):
    assert text.read_json(file(rb'["/home/\udcd5\udcc5/train.py", "\ud800"]')) == [
        "/home/\ufffd\ufffd/train.py",
        "\ufffd",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "empty"),
        (b'{"a": 1', "cut JSON"),
        (b"[" * 200_000, "recursion limit"),
        (gzip.compress(b"[1, 2, 3]")[:-6], "damaged gzip"),
    ],
    ids=["empty", "cut", "deep", "gzip"],
)
def test_bad_json_names_its_cause(file, content, cause):
    with pytest.raises(DumpError, match=cause):
        text.read_json(file(content))
