"""JSON, mapping files and filters that are oddly saved, garbled or built to do harm."""

import gzip
import json
import random
import shutil
from contextlib import suppress

import pytest
from builders import calls, compare_arrays, forward, tensor, write_msprobe
from damage import SAMPLES
from rounds import rounds

from probe_tui import ProbeError, compare
from probe_tui.parsers.mappings import MAX_ALIASES, read_renames

TRIALS = rounds(100)
RULES = {
    "patterns": "# test -> golden\n^layers\\.(\\d+) -> h.\\1\n\n_proj\t->\t\n",
    "yaml": "a.g: a.w\nAttn: {qkv_proj: qkv}\n---\n- {ms_api: a, pt_api: b, ms_args: [0], pt_args: [1]}\n",
}
WAYS_TO_SAVE = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "no-break spaces": lambda text: text.replace(" -> ", "\xa0->\xa0").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
}
ODD_VALUES = [None, True, -1, 10**400, float("nan"), "", "\0", "../x", "\ud800", [], [[]], {}, {"type": "x"}]
SPLICES = [*"\\/\"'*&!:,-=<>()[]{}%?\n\t\0 ²", "", "9" * 5000, "{99999999999}", "\\g<9>", "nan", "1e999"]


@pytest.fixture
def rank_folder(tmp_path):
    return shutil.copytree(SAMPLES["msprobe"] / "step0/rank0", tmp_path / "step0/rank0")


def garbled(text, chance):
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(SPLICES) + text[at + chance.choice([0, 1, 4]) :]
    return text


def spoil_one_value(content, chance):
    while True:
        key = chance.choice(list(content) if isinstance(content, dict) else range(len(content)))
        if not (content[key] and isinstance(content[key], dict | list)) or chance.random() < 0.15:
            content[key] = json.loads(json.dumps(chance.choice(ODD_VALUES)))
            return
        content = content[key]


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_json_is_the_same_however_it_was_saved(rank_folder, way):
    def rows():
        return [row.as_dict() for row in compare(rank_folder, jobs=0).rows[:20]]

    clean = rows()
    for path in rank_folder.glob("*.json"):
        path.write_bytes(WAYS_TO_SAVE[way](path.read_text()))
    assert rows() == clean


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize("form", RULES)
def test_a_mapping_file_is_the_same_however_it_was_saved(tmp_path, form, way):
    path = tmp_path / "rules"
    path.write_text(RULES[form])
    clean = read_renames([path])
    path.write_bytes(WAYS_TO_SAVE[way](RULES[form]))
    assert clean
    assert read_renames([path]) == clean


def test_fuzzed_json_costs_only_the_spoilt_calls(rank_folder):
    chance = random.Random(0)
    texts = {path: path.read_text() for path in sorted(rank_folder.glob("*.json"))}
    for _ in range(TRIALS // 10):
        for path, text in texts.items():
            content = json.loads(text)
            for _ in range(4):
                spoil_one_value(content.get("data", content), chance)
            path.write_text(json.dumps(content))
        comparison = compare(SAMPLES["msprobe"] / "step0/rank0", rank_folder, jobs=0)
        assert comparison.counts["identical"] > 90
        assert comparison.report().encode()


@pytest.mark.parametrize("form", RULES)
def test_fuzzed_mapping_files_give_rules_or_a_message(tmp_path, form):
    chance, path = random.Random(0), tmp_path / "rules"
    for _ in range(TRIALS):
        path.write_text(garbled(RULES[form], chance), encoding="utf-8")
        with suppress(ProbeError):
            assert isinstance(read_renames([path]).rename("layers.1.q_proj.a.g"), str)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # `re` remarks on `[[`
def test_fuzzed_filters_give_rows_or_a_message(tmp_path):
    chance, comparison = random.Random(0), compare_arrays(tmp_path, {"w": [1.0]}, {"w": [2.0]})
    terms = ["failing", "step:1-3,5", "!rel_l2>1e-3", r"note:/a(\d+)/", 'name:"a b",*.w', "verdict:differs"]
    for _ in range(10 * TRIALS):
        with suppress(ProbeError):
            assert len(comparison.filter(garbled(" ".join(chance.sample(terms, 2)), chance))) <= 1


def test_a_repeat_count_of_endless_digits_is_refused(command):
    result = command(SAMPLES["paddle"], "--filter", "/a{" + "9" * 5000 + "}/")
    assert result.exit_code == 2
    assert "bad regular expression" in result.output


def test_json_nested_without_end_costs_its_rank(command, copy_of):
    copy = copy_of("msprobe")
    (copy / "step1/rank1/dump.json").write_text("[" * 1_000_000)
    first_line = command(copy).output.splitlines()[0]
    assert "step1/rank1/dump.json" in first_line and "recursion limit exceeded" in first_line


def alias_bomb():
    levels = [f"  l{n + 1}: &l{n + 1} [{', '.join([f'*l{n}'] * 9)}]" for n in range(20)]
    return "\n".join(
        ["- ms_api: a", "  pt_api: b", "  l0: &l0 x", *levels, "  ms_args: *l20", "  pt_args: *l20"]
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (alias_bomb(), "must list plain positions"),
        ("a: &a {x: y}\n" + "".join(f"k{n}: *a\n" for n in range(MAX_ALIASES + 1)), "YAML aliases"),
        ("a: " + "[" * 600, "not valid YAML"),
        ("a{99999999999999999999} -> b", "line 1"),
        ("(" * 5000 + ")" * 5000 + " -> b", "line 1"),
    ],
    ids=["alias bomb", "many aliases", "deep YAML", "huge count", "deep pattern"],
)
def test_a_mapping_file_past_the_limits_is_refused(tmp_path, text, cause):
    (tmp_path / "rules").write_text(text)
    with pytest.raises(ProbeError, match=cause):
        read_renames([tmp_path / "rules"])


def test_a_name_stays_text_in_the_report_and_in_the_names_of_plots(command, tmp_path):
    name = "../../\x1b]0;title\x07\u202e$\\frac$"
    spoilt = {key: forward(output=tensor([5, 9])) for key in calls(name)}
    for step in range(2):
        write_msprobe(tmp_path / "a", calls(name), f"step{step}/rank0")
        write_msprobe(tmp_path / "b", spoilt, f"step{step}/rank0")
    result = command(tmp_path / "a", tmp_path / "b", "--report", "--plots", tmp_path / "out/plots")
    assert "title" in result.output
    assert not set(result.output) & set("\x1b\x07\u202e")
    assert {path.parent for path in tmp_path.rglob("*.png")} == {tmp_path / "out/plots/rank0"}
