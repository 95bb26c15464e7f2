"""A pairing is exported, corrected and given back."""

import numpy as np
import pytest
from numpy_ports import converted, port, reference, weights

from probe_tui import ProbeError, compare
from probe_tui.parsers.model.view_steps import parse_view, view_text


def check(golden, test, **keywords):
    return compare(golden, test, jobs=0, **keywords)


def pairs(comparison):
    return [(row.name, row.test_name, row.layout, row.verdict) for row in comparison.rows]


@pytest.mark.parametrize(
    "runs", [(reference(), port()), (port(), reference()), (weights(), converted(weights()))]
)
def test_an_exported_pairing_gives_the_same_rows_without_any_search(runs, tmp_path):
    found = check(*runs)
    found.rows.export(tmp_path / "port.map")
    again = check(*runs, maps=tmp_path / "port.map", pair="names")
    assert pairs(again) == pairs(found) and again.passed
    assert set(again.rows.column("paired_by")) <= {"map", ""}


def test_one_line_serves_all_layers_and_can_be_corrected(tmp_path):
    path = tmp_path / "port.map"
    check(reference(), port()).rows.export(path)
    line = r"^block_(\d+)/b$ -> layers.\g<1>.mlp.up | test[:, 40:80]"
    assert line in path.read_text().splitlines()
    path.write_text(line.replace("40:80", "0:40"))
    comparison = check(reference(), port(), maps=path)
    assert comparison.suspects[0].name == "layers.0.mlp.up" and comparison.suspects[0].paired_by == "map"


def test_a_view_states_a_layout_that_no_search_finds(tmp_path):
    golden = weights()
    interleaved = {
        n: w.reshape(2, 2, 6, 24).swapaxes(1, 2).reshape(24, 24) for n, w in golden.items() if "mix" in n
    }
    (tmp_path / "heads.map").write_text(
        r"(.*mix.weight) -> \1 | test.reshape(2, 6, 2, -1).permute(0, 2, 1, 3)"
    )
    assert not check(golden, golden | interleaved).passed
    assert check(golden, golden | interleaved, maps=tmp_path / "heads.map").passed


@pytest.mark.parametrize(
    ("line", "notice"),
    [
        (
            "^final$ -> head | test[:, 0:7]",
            "its rearrangement does not fit golden's [2, 6, 50] and the test's [12, 50]",
        ),
        ("^final$ -> head | test.permute(0, 1, 2)", "its rearrangement does not fit"),
        ('^final$ -> head | test + "nothing"', "its rearrangement does not fit"),
        ("^final$ -> tail | test", "golden has no tensor tail"),
    ],
)
def test_a_rule_that_cannot_be_followed_is_in_the_first_line(tmp_path, line, notice):
    (tmp_path / "a.map").write_text(line)
    assert (
        f"a.map: line 1: {notice}" in check(reference(), port(), maps=tmp_path / "a.map").as_dict()["summary"]
    )


@pytest.mark.parametrize("view", ["test.__class__", "test[1]", "test; import os", "test = test", "test + 1"])
def test_a_view_is_no_code(tmp_path, view):
    (tmp_path / "a.map").write_text(f"# views\na -> b | {view}")
    with pytest.raises(ProbeError, match=r"a\.map: line 2"):
        check(reference(), port(), maps=tmp_path / "a.map")


@pytest.mark.parametrize(
    "text",
    [
        "test",
        "test[..., 2:4].T",
        "test[:, 0:8 of 4 groups]",
        'golden.unpadded[:, 0:8] = test.reshape(2, -1).permute(0, 2, 1) + "b = c"',
    ],
)
def test_a_view_is_written_as_it_is_read(text):
    assert view_text(*parse_view(text)) == text


def test_names_alone_export_a_file_that_can_be_read(tmp_path):
    check(reference(), reference()).rows.export(tmp_path / "same.map")
    assert check(reference(), reference(), maps=tmp_path / "same.map").passed


def test_a_suggested_rule_pairs_tensors_that_are_alike():
    a, b = np.random.default_rng(0).standard_normal((2, 4, 8, 8))
    golden = {f"h.{n}.{name}": w[n] for n in range(4) for name, w in (("w1", a), ("proj", 9 * b))}
    test = {f"h.{n}.{name}": w[n] for n in range(4) for name, w in (("w2", 9 * b), ("projection", a))}
    (notice,) = (it for it in check(golden, test, pair="names").as_dict()["notices"] if "--map" in it)
    assert "`w2 -> proj`" in notice or "`projection -> w1`" in notice
    unrelated = {name: values + 50 for name, values in test.items()}
    assert not any("--map" in it for it in check(golden, unrelated, pair="names").as_dict()["notices"])


def test_a_tensor_can_be_made_optional(tmp_path):
    path, runs = tmp_path / "port.map", (weights() | {"mask_token": np.arange(7.0)}, converted(weights()))
    check(*runs).rows.export(path)
    assert not check(*runs, maps=path).passed
    path.write_text(path.read_text().replace("# ^mask_token", "^mask_token"))
    assert check(*runs, maps=path).passed


def test_a_mapped_tensor_whose_rule_no_longer_fits_fails(tmp_path):
    check(reference(), port()).rows.export(tmp_path / "port.map")
    test = {name: values[:, :9] if name.endswith("/a") else values for name, values in port().items()}
    assert check(reference(), test, maps=tmp_path / "port.map").suspects[0].name == "layers.0.mix"
