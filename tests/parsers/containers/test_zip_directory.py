"""Our reader of zip directories, beside Python's."""

import io
import random
import zipfile
from pathlib import Path

import pytest

from probe_tui.parsers.containers.members import OpenFile
from probe_tui.parsers.containers.zip_directory import directory_ending_at

TORCH_FILE = Path(__file__).parents[2] / "data/containers/checkpoint.pt"


def archive(comment=b"", names=("a.npy", "größe/b.npy")):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as writer:
        writer.comment = comment
        for name in names:
            writer.writestr(name, name * 50)
    return stream.getvalue()


def ours(path, data, end=None):
    path.write_bytes(data)
    with path.open("rb") as stream:
        file = OpenFile(str(path), "", stream.fileno(), len(data), b"", 0, {})
        directory = directory_ending_at(file, end or len(data))
    return directory and (directory.entries, directory.start)


def pythons(data):
    with zipfile.ZipFile(io.BytesIO(data)) as reader:
        return [
            (e.filename, e.header_offset, e.file_size, e.compress_size, e.compress_type, e.flag_bits, e.CRC)
            for e in reader.infolist()
        ], reader.start_dir


@pytest.mark.parametrize(
    "data",
    [
        archive(),
        archive(names=()),
        archive(b"c" * 65_535),
        b"something before" + archive(),
        archive(names=["a_b"]).replace(b"a_b", b"a\x94b"),
        TORCH_FILE.read_bytes(),
    ],
    ids=["plain", "empty", "comment", "prefix", "cp437", "torch"],
)
def test_it_lists_what_python_lists(tmp_path, data):
    assert ours(tmp_path / "a", data) == pythons(data)


def test_numbers_beyond_32_bits_come_from_the_extra_field(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 300)  # the second member's size, and later offsets
    data = archive(names=["a", "a long name", *map(str, range(10))])
    assert b"\xff" * 8 in data
    assert ours(tmp_path / "a", data) == pythons(data)


def test_an_archive_is_found_only_where_it_ends(tmp_path):
    first = archive()
    assert ours(tmp_path / "a", first + b"more") is None
    assert ours(tmp_path / "a", first + b"more", len(first)) == pythons(first)
    assert not any(ours(tmp_path / "a", first[:length]) for length in range(len(first)))


def test_a_damaged_directory_is_refused_or_read_as_python_reads_it(tmp_path):
    sound, chance, refused = archive(), random.Random(0), 0
    for _ in range(500):
        data = bytearray(sound)
        data[chance.randrange(pythons(sound)[1], len(data))] ^= 1 << chance.randrange(8)
        if (found := ours(tmp_path / "a", bytes(data))) is None:
            refused += 1
        else:
            assert found == pythons(data)
    assert 0 < refused < 500
