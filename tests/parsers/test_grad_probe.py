import csv
import io
import random
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from probe_tui import compare, open_run
from probe_tui.parsers.errors import DumpError

DATA = Path(__file__).parents[1] / "data" / "grad_probe"
SAMPLE = Path(__file__).parents[2] / "sample_dumps" / "grad_probe"
L2 = (
    'param_name,"(-inf, -0.01]","(-0.01, 0]","(0, inf)",=0,max,min,norm,shape\r\n'
    'a.weight,0.25,0.5,0.25,0.5,1.5,-1e-05,2.5,"[2, 2]"\r\n'
    "b,0.0,0.0,1.0,0.0,inf,inf,inf,[]\r\n"
)


def unpack(case, folder):
    if case == "l1_missed_allreduce":
        return SAMPLE / "golden", SAMPLE / "test"
    with tarfile.open(DATA / f"{case}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    if case == "l1_healthy_bf16":  # its golden run is the sample's, which has one more step
        shutil.copytree(SAMPLE / "golden", folder / "golden", ignore=shutil.ignore_patterns("*10", "*10.csv"))
    return folder / "golden", folder / "test"


def block_of(folder, text=None, encoding="utf-8-sig"):
    if text is not None:
        (folder / "grad_summary_0.csv").write_bytes(text.encode(encoding))
    (block,) = open_run(folder).sources[0].read()
    return block


@pytest.fixture
def rank_folder(tmp_path):
    return shutil.copytree(SAMPLE / "golden" / "rank0", tmp_path / "run" / "rank0")


@pytest.mark.parametrize("case", ["l1_healthy_bf16", "l1_missed_allreduce", "l2_sum_not_mean"])
def test_similarities_equal_those_of_grad_comparator(tmp_path, case):
    result = compare(*unpack(case, tmp_path), jobs=0)
    (_, _, *steps), *upstream = csv.reader((DATA / f"{case}.csv").read_text().splitlines())
    for rank, name, *figures in upstream:
        for step, figure in zip(steps, figures, strict=True):
            rows = [r for r in result.rows.filter(f"step:{step} rank:{rank}") if name in (r.name, "summary")]
            ours = np.average([row.similarity for row in rows], weights=[row.numel for row in rows])
            assert ours == pytest.approx(float(figure), abs=1e-12)
    assert result.passed == (case == "l1_healthy_bf16")


def test_checksums_find_the_first_step_that_differs(tmp_path):
    golden, test = unpack("l0_one_input_changed", tmp_path)
    block = block_of(golden)
    assert (block.settings, block.notices) == ({"level": "L0"}, [])
    assert min(row.step for row in compare(golden, test, jobs=0).rows if row.verdict != "identical") == 3


@pytest.mark.parametrize(
    ("path", "step", "rank", "count"),
    [
        ("", None, None, 12),
        ("rank1", None, 1, 6),
        ("rank1/step10", 10, 1, 1),
        ("rank1/grad_summary_2.csv", 2, 1, 1),
    ],
)
def test_a_dump_opens_at_any_depth(path, step, rank, count):
    run = open_run(SAMPLE / "test" / path)
    assert (run.format, run.step, run.rank, len(run.sources)) == ("grad_probe", step, rank, count)
    assert run.sources[-1].step == (step or 10)
    assert len(list(run.sources[0].files())) == 9


def test_records_come_in_the_order_of_backward(tmp_path):
    block = block_of(tmp_path, L2)
    scalar, weight = block.slots
    assert (block.ordered, block.replicated, block.is_trace) == (True, True, False)
    assert block.settings == {"level": "L2", "bounds": "[-0.01, 0.0]"}
    assert "no step folders" in block.notices[0]
    assert (scalar.shape, bool(scalar.stats.nonfinite)) == ((), True)
    assert (weight.stats.min, weight.stats.max, weight.stats.norm, weight.stats.zero) == (-1e-5, 1.5, 2.5, 2)
    assert weight.distribution == ((-0.01, 0.25), (0, 0.5), (np.inf, 0.25))


def test_graph_mode(tmp_path):
    (tmp_path / "Dump1").mkdir()
    block = block_of(tmp_path, "Param_name,Max,Min,Norm,Shape\nw,1,0,1,[3]\n")
    assert (block.settings["level"], block.notices, block.slots[0].shape) == ("L0", [], (3,))


def test_the_predecessors_folder_names_and_endings(rank_folder):
    (rank_folder / "step0" / "head.bias.npy").rename(rank_folder / "step0" / "head.bias.pt")
    (rank_folder / "step0").rename(rank_folder / "step_0")
    rank_folder.rename(rank_folder.with_name("rank_0"))
    record = block_of(rank_folder.parent).slots[0]
    assert (record.source, record.signs.resolve().shape) == ("rank_0/step_0/head.bias.pt", (3,))


def test_missing_and_surplus_files_fail(rank_folder):
    (rank_folder / "step0" / "head.bias.npy").rename(rank_folder / "step0" / "other.npy")
    (rank_folder / "step0" / "notes.txt").touch()
    shutil.rmtree(rank_folder / "step1")
    (rank_folder / "grad_summary_2.csv").unlink()
    failing = compare(SAMPLE / "golden" / "rank0", rank_folder, jobs=0).rows.filter("failing")
    assert {row.name for row in failing if row.step == 0} == {"head.bias", "other"}
    assert {row.step for row in failing} == {0, 1, 2}


def test_a_name_cannot_lead_outside(rank_folder):
    np.save(rank_folder.parent / "outside.npy", np.ones(3, bool))
    block = block_of(rank_folder, "param_name,max,min,norm,shape\n../../outside,1,0,1,[3]\n")
    assert block.slots[0].signs is None
    assert "missing" in block.slots[0].problem


@pytest.mark.parametrize("delimiter", ";\t,")
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_summary_saved_by_a_spreadsheet(tmp_path, delimiter, encoding):
    headings, *rows = csv.reader(L2.replace("=0", "0").splitlines())
    rows = [[name, *(cell.replace(".", ",") for cell in cells), ""] for name, *cells in rows]
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows([["My run"], [], headings, *rows, [""] * 9])
    ours, theirs = block_of(tmp_path, L2).slots, block_of(tmp_path, saved.getvalue(), encoding).slots
    assert [repr((r.name, r.shape, r.stats, r.distribution)) for r in theirs] == [
        repr((r.name, r.shape, r.stats, r.distribution)) for r in ours
    ]


def test_what_a_spreadsheet_spoils_is_named(tmp_path):
    rows = ["a,12e45678,1.5,0,2,[3]", "b,1.23E+31,1.23E-05,0,2,[3]", "c,00000000,1,#NAME?,2,[3]"]
    block = block_of(tmp_path, "\n".join(["param_name,MD5,max,min,norm,shape", *rows, 'd,0,"1,234",0,2,[3]']))
    d, c, b, a = block.slots
    assert (a.checksum, b.checksum, b.problem) == ("12e45678", "", "")
    assert "'#NAME?'" in c.problem
    assert "'1,234'" in d.problem
    assert [notice.split(": ")[0] for notice in block.notices] == ["grad_summary_0.csv:3"] * 2


def test_an_unknown_column_is_named(tmp_path):
    assert "ignored: zeros" in block_of(tmp_path, L2.replace("=0", "zeros")).notices[0]


def test_a_cut_row_costs_only_itself(tmp_path):
    cut, whole = block_of(tmp_path, L2[:-3]).slots
    assert ("cut" in cut.problem, cut.line, whole.problem) == (True, 3, "")


def test_fuzzed_summaries_give_records_or_a_message(tmp_path):
    rng = random.Random(7)
    splices = ["", ",", ";", '"', "\n", "\0", "9" * 17, "9" * 5000, "nan", "e999", "[", "]", "-", ".", "²"]
    for _ in range(500):
        text = L2
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(splices) + text[at + rng.choice([0, 1, 5]) :]
        try:
            records = block_of(tmp_path, text).slots
        except DumpError:
            continue
        assert all(record.problem or (record.stats and record.shape is not None) for record in records)
