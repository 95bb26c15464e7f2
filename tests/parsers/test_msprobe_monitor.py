"""The CSV files of msprobe's monitor."""

import gzip

import pytest
from archives import unpack

from probe_tui import compare, open_run

HEADING = "vpp_stage,name,step,norm,min,max,mean,nans,shape,dtype\n"
START = "Dec25_23-00-00-rank0-aaaaaaaa"


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return unpack("msprobe_monitor/runs.tar.xz", tmp_path_factory.mktemp("monitor"))


def row(step, norm=2.123456, name="fc.weight", extreme=None, stage=0):
    extreme = round(norm / 2, 6) if extreme is None else extreme
    return f'{stage},{name},{step},{norm},{-extreme},{extreme},0.0,0,"[4, 8]",torch.float32\n'


def write(run, rows, file="grad_reduced_0-2.csv", folder=START, heading=HEADING):
    (run / folder).mkdir(parents=True, exist_ok=True)
    (run / folder / file).write_text(heading + "".join(rows))
    return run


def check(tmp_path, golden, test, **options):
    return compare(write(tmp_path / "a", golden), write(tmp_path / "b", test), jobs=0, **options)


def notices(comparison):
    return " ".join(comparison.as_dict()["notices"])


def test_a_healthy_pair_passes_although_its_sixth_decimals_differ(real):
    comparison = compare(real / "golden", real / "healthy", jobs=0)
    assert comparison.passed and len(comparison.rows) == 420
    assert any(row.golden_norm != row.test_norm for row in comparison.rows)
    assert all("too coarse" in row.note for row in comparison.filter("verdict:unchecked"))


def test_a_doubled_gradient_is_the_top_suspect(real):
    top = compare(real / "golden", real / "doubled", jobs=0).suspects[0]
    assert (top.step, top.name, top.kind) == (3, "grad_unreduced.fc1.weight", "scale")


def test_a_missed_reduction_shows_after_the_unreduced_gradients(real):
    comparison = compare(real / "reduced_3", real / "unreduced_3", jobs=0)
    assert (comparison.suspects[0].step, comparison.suspects[0].name) == (2, "grad_reduced.3.weight")
    assert set(comparison.rows.column("rank")) == {0, 1, 2}


def test_rows_are_in_the_order_of_time(real):
    names = compare(real / "golden", steps=1, jobs=0).rows.column("name")
    expected = [
        "Module.fc1.forward.0.parameters.weight",
        "Module.fc2.forward.0.output.0",
        "Module.forward.0.output.0",
        "Module.fc2.backward.0.grad_output.0",
        "Module.fc2.backward.0.grad_input.0",
        "Module.fc1.forward.1.input.0",
        "grad_unreduced.fc1.weight",
        "grad_reduced.fc1.weight",
        "update.fc1.weight.exp_avg",
        "update.fc1.weight",
    ]
    assert [name for name in names if name in expected] == expected


def test_a_gradient_that_does_not_exist_is_no_nan(real):
    assert compare(real / "golden", jobs=0).passed
    top = compare(real / "nan_1", jobs=0).suspects[0]
    assert (top.step, top.name, top.golden_nan) == (2, "Module.0.forward.1.input.0", 1)


def test_a_wrapped_model_pairs_with_a_bare_one(real):
    (rank0,) = real.glob("ddp_2/*rank0*")
    comparison = compare(real / "plain_1", rank0, steps=1, jobs=0)
    assert not comparison.filter("verdict:only_golden")
    assert comparison.filter("update.3.weight")[0].test_name.startswith("update.module.3.weight")


@pytest.mark.parametrize(
    ("pattern", "rank", "rows"), [("*rank2*", 2, 348), ("*rank1*/param_origin_3-5.csv", 1, 12)]
)
def test_a_rank_or_a_file_opens_by_itself(real, pattern, rank, rows):
    (path,) = (real / "reduced_3").glob(pattern)
    assert open_run(path).format == "msprobe_monitor"
    assert compare(path, jobs=0).rows.column("rank") == [rank] * rows


@pytest.mark.parametrize(
    ("golden", "test", "verdict"),
    [
        (0.000336, 0.000337, "close"),
        (0.000336, 0.000340, "differs"),
        (1.9e-05, 2e-05, "unchecked"),
        (0.0, 1e-06, "unchecked"),
        (1.9e-05, 3.8e-05, "differs"),
        (0.0, 0.5, "differs"),
    ],
)
def test_only_what_rounding_cannot_explain_counts(tmp_path, golden, test, verdict):
    rows = ([row(0), row(0, norm, "fc.bias", norm)] for norm in (golden, test))
    assert check(tmp_path, *rows).rows[1].verdict == verdict


def test_fewer_decimals_are_found_from_the_figures(tmp_path):
    assert check(tmp_path, [row(0, 2.123, extreme=0.5)], [row(0, 2.124, extreme=0.5)]).passed
    assert not check(tmp_path, [row(0, 2.123, extreme=0.5)], [row(0, 2.126, extreme=0.5)]).passed


def test_columns_are_read_by_their_headings(tmp_path):
    other = write(
        tmp_path / "b",
        ["0,fc.weight,0,0.25,2.123456,[32]\n"],
        heading="vpp_stage,name,step,zeros,norm,shape\n",
    )
    (found,) = compare(other, jobs=0).rows
    assert (found.golden_norm, found.golden_zero, found.golden_max) == (2.123456, 8, None)


def test_chunks_of_a_pipeline_keep_their_own_rows(tmp_path):
    run = write(tmp_path, [row(0), row(0, stage=1)])
    assert compare(run, jobs=0).rows.column("module") == ["fc", "vpp1.fc"]


def test_runs_meet_whatever_their_steps_per_file(tmp_path):
    write(tmp_path / "a", map(row, range(120)), "grad_reduced_0-999999.csv")
    for first in range(0, 120, 40):
        rows = [row(step, 2.123456 + (step >= 101)) for step in range(first, first + 40)]
        write(tmp_path / "b", rows, f"grad_reduced_{first}-{first + 39}.csv")
    comparison = compare(tmp_path / "a", tmp_path / "b", jobs=0)
    assert comparison.rows.column("step") == list(range(120)) and comparison.suspects[0].step == 101


@pytest.mark.parametrize("later", ["Dec26_01-00-00-rank0-00000000", "Jan01_00-10-00-rank0-00000000"])
def test_a_later_start_takes_over_from_its_first_step(tmp_path, later):
    write(tmp_path, [row(step, 1.5) for step in (0, 1, 2)])
    write(tmp_path, [row(60, 1.5)], "grad_reduced_60-62.csv")
    write(tmp_path, [row(1, 2.5)], folder=later)
    comparison = compare(tmp_path, jobs=0)
    assert [(row.step, row.golden_norm) for row in comparison.rows] == [(0, 1.5), (1, 2.5)]
    assert f"{START}: its last steps are left out" in notices(comparison)


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    write(tmp_path / "b", [row(2)], folder="Dec26_01-00-00-rank0-00000000")
    comparison = check(tmp_path, map(row, range(3)), map(row, range(2)))
    assert comparison.passed and len(comparison.rows) == 3 and not notices(comparison)


@pytest.mark.parametrize("kept", [14, 20, -3])
def test_a_cut_file_costs_its_last_row(tmp_path, kept):
    comparison = check(tmp_path, [row(0), row(1)], [row(0), row(1)[:kept]])
    assert comparison.rows.column("verdict") == ["close", "unchecked"]
    assert "grad_reduced_0-2.csv:3: the last line is cut short" in notices(comparison)


def test_a_whole_last_row_needs_no_newline(tmp_path):
    comparison = check(tmp_path, [row(0)], [row(0).strip()])
    assert comparison.rows.column("verdict") == ["close"] and not notices(comparison)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("2.123456", "#NAME?", "norm is '#NAME?'"),
        ("[4, 8]", "4x8", "the shape is '4x8'"),
        (",0.0,", ",", "9 cells"),
    ],
)
def test_a_damaged_row_is_unreadable(tmp_path, old, new, problem):
    (bad,) = check(tmp_path, [row(0), row(1)], [row(0).replace(old, new), row(1)]).filter("failing")
    assert bad.verdict == "unreadable" and "grad_reduced_0-2.csv:2" in bad.note and problem in bad.note


def test_a_row_outside_its_file_s_steps_is_mentioned(tmp_path):
    assert "csv:3: left out" in notices(compare(write(tmp_path, [row(0), row(70)]), jobs=0))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(", ", "~").replace(",", ";").replace("~", ", ").encode("utf-8-sig"),
        lambda text: ("Run 7\n\n" + text).replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
    ids=["semicolons", "title", "gzip"],
)
def test_as_people_save_it(tmp_path, resave):
    golden, test = (write(tmp_path / run, [row(0), row(1)]) for run in "ab")
    (path,) = test.glob("*/*.csv")
    path.write_bytes(resave(path.read_text()))
    comparison = compare(golden, test, jobs=0)
    assert comparison.rows.column("verdict") == ["close", "close"] and not notices(comparison)
