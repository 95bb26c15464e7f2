"""The finding as Markdown, and the command in it."""

import re
import shlex

import numpy as np
import pytest
from builders import forward, tensor, write_msprobe
from click.testing import CliRunner
from explorer import SAMPLE_PAIR, sample

import probe_tui
from probe_tui.core.printable import printable
from probe_tui.core.query.naming import name_to_find
from probe_tui.tui.cli import main


def exported(tmp_path, *arguments):
    target = tmp_path / "finding.md"
    result = CliRunner().invoke(main, [*map(str, arguments), "--jobs", "0", "--export", str(target)])
    assert result.exit_code in (0, 1), result.output
    return target.read_text("utf-8")


def command_in(finding):
    return shlex.split(re.search(r"^`{3,}sh\n(.*)$", finding, re.MULTILINE)[1])[1:]


def test_it_has_the_place_the_figures_and_the_logits(tmp_path):
    finding = exported(tmp_path, *sample("llama"))
    assert finding.startswith("**Starts at model.layers.2.self_attn: from token 17 on")
    for part in (
        "modeling_llama.py:299",
        "| error | budget |",
        "| test | [1,32,64] | bfloat16 |",
        "11 of 32",
    ):
        assert part in finding


def test_its_command_gives_the_same_finding_again(tmp_path):
    (tmp_path / "my map").write_text("x -> y")
    flags = [
        "--step",
        "1-",
        "--rank",
        "0,1",
        "--category",
        "forward",
        "--rtol",
        "1e-4",
        "--precision",
        "fp16",
    ]
    flags += ["--map", tmp_path / "my map", "--pair", "names", "--format", "msprobe", "--at", "rank:1 gelu"]
    first = exported(tmp_path, *SAMPLE_PAIR, *flags)
    assert "`Functional.gelu.0.forward.input.0` (step 1, rank 1)" in first
    assert exported(tmp_path, *command_in(first)) == first


@pytest.mark.parametrize("name", ["recsdk", "paddle", "grad_probe"])
def test_every_row_is_found_again_by_its_name(name):
    results = probe_tui.compare(*sample(name), jobs=0)._scan.results
    rows = list(range(len(results.table)))
    assert [results.row_named(name_to_find(results.table, row)) for row in rows] == rows


def test_rows_of_one_name_and_names_with_control_characters_are_found_again(tmp_path):
    ours = {"Torch.abs.0.forward": forward(tensor([1.0]), output=tensor([1.0]))}
    extra = {"Torch.abs.0.forward": forward(tensor([7.0, 8.0]), output=tensor([7.0, 8.0]))}
    write_msprobe(tmp_path / "a", {"Torch.neg.0.forward": ours["Torch.abs.0.forward"]} | ours)
    later = {
        "Torch.neg.0.forward": ours["Torch.abs.0.forward"],
        "Torch.abs.1.forward": ours["Torch.abs.0.forward"],
    }
    write_msprobe(tmp_path / "b", extra | later)
    results = probe_tui.compare(tmp_path / "a", tmp_path / "b", jobs=0)._scan.results
    rows = list(range(len(results.table)))
    assert len(set(results.table.name.tolist())) < len(rows)
    assert [results.row_named(name_to_find(results.table, row)) for row in rows] == rows
    np.savez(tmp_path / "c.npz", **{"a": np.ones(1), "b\tc": np.ones(1)})
    results = probe_tui.compare(tmp_path / "c.npz", jobs=0)._scan.results
    assert results.row_named(printable("b\tc")) == 1


def test_a_name_that_is_not_there_is_status_2(tmp_path):
    arguments = [*map(str, SAMPLE_PAIR), "--jobs", "0", "--at", "nowhere", "--export", str(tmp_path / "x.md")]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2 and "no row is named nowhere" in result.output


def test_a_name_stays_text(tmp_path):
    name = "w ``` <img src=x> [a](b) *c* $(rm) '|"
    np.savez(tmp_path / "a.npz", **{name: np.ones(3)})
    np.savez(tmp_path / "b.npz", **{name: np.zeros(3)})
    finding = exported(tmp_path, tmp_path / "a.npz", tmp_path / "b.npz")
    assert command_in(finding)[-2:] == ["--at", name]
    prose = re.sub(r"(`{4,}).*?\1", "", finding, flags=re.DOTALL)
    assert r"\<img src=x\> \[a\](b) \*c\*" in prose and not re.search(r"(?<!\\)(<img|\[a\])", prose)


def test_values_in_memory_have_a_finding_but_no_command(tmp_path):
    probe_tui.compare({"w": np.ones(3)}, {"w": np.zeros(3)}, jobs=0).rows.export(tmp_path / "x.md")
    finding = (tmp_path / "x.md").read_text("utf-8")
    assert "Starts at w" in finding and "```sh" not in finding
