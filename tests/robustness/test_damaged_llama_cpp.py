"""Seeded damage to GGUF files and llama.cpp's logs: it is read without a crash, and never passes quietly."""

import random
from contextlib import suppress

import pytest
from damage import SAMPLE_FOLDER
from rounds import rounds

from probe_tui import compare
from probe_tui.core.match.choosing import choose_pairing
from probe_tui.core.options import Options
from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.layouts.gguf.header import read_header
from probe_tui.parsers.layouts.gguf.model import Model
from probe_tui.parsers.layouts.llama_cpp.log_file import LogFile
from probe_tui.parsers.registry import open_run

GGUF = SAMPLE_FOLDER / "gguf/test/model-Q8_0.gguf"
HOOKS = SAMPLE_FOLDER / "llama_cpp/golden/hooks.log"
LOG = SAMPLE_FOLDER / "llama_cpp/test_healthy/run.log"
PIECES = ("", "0", "1", "999999999999999", "nan", "-inf", "\n", "{", "}", "[", ",", "\x1b[2J", "sum = 1\n")


def block_of(path):
    (block,) = open_run(path).sources[0].read()
    return block


def test_a_damaged_header_is_read_and_restored_or_named(tmp_path):
    whole, end, source = GGUF.read_bytes(), read_header(GGUF).end, block_of(SAMPLE_FOLDER / "gguf/golden")
    chance, problems = random.Random(0), 0
    for _ in range(150):
        content = bytearray(whole)
        at = chance.choice((chance.randrange(900), end - 1 - chance.randrange(1300)))  # around the vocabulary
        content[at : at + 1] = chance.choice((b"\0", b"\xff", b"\x01", chance.randbytes(1), b""))
        (tmp_path / "m.gguf").write_bytes(content)
        (block,) = Model(None, None, tmp_path, ("m.gguf",)).read()
        problems += block.slots.problem.is_set.any()
        for slot in block.restore(block, source)[0].slots:
            with suppress(DumpError):
                assert slot.array is None or slot.array.load().shape == slot.shape
    assert problems > 50


@pytest.mark.parametrize(("victim", "other"), [(LOG, HOOKS), (HOOKS, LOG)], ids=["log", "hooks"])
def test_a_garbled_log_is_still_paired(tmp_path, victim, other):
    lines, reference, chance = (
        victim.read_text().splitlines(True),
        block_of(other),
        random.Random(victim.name),
    )
    headings = [number for number, line in enumerate(lines) if " = (" in line]
    for _ in range(rounds(40)):
        damaged = list(lines)
        for number in (*chance.sample(headings, 3), *chance.sample(range(len(lines)), 2)):
            line = damaged[number]
            at = chance.randrange(len(line) // 2, len(line))
            damaged[number] = line[:at] + chance.choice(PIECES) + line[at + chance.randrange(3) :]
        (tmp_path / "run.log").write_text("".join(damaged))
        (block,) = LogFile(None, None, tmp_path / "run.log").read()
        pairs = choose_pairing(reference, block, Options()).pairs
        assert ((pairs.golden >= 0) & (pairs.test >= 0)).sum() > 20


@pytest.mark.parametrize(
    ("golden", "victim"), [(GGUF, GGUF), (LOG, LOG), (HOOKS, LOG), (LOG, HOOKS)], ids=lambda path: path.name
)
def test_a_cut_file_never_passes_quietly(tmp_path, golden, victim):
    whole, chance = victim.read_bytes(), random.Random(golden.name)
    for length in (len(whole) - 5, *chance.sample(range(2000, len(whole) - 5), 4)):
        (tmp_path / victim.name).write_bytes(whole[:length])
        report = compare(golden, tmp_path / victim.name, jobs=0, cache=False).as_dict()
        assert report["status"] == "fail" or "breaks off" in report["summary"], length
