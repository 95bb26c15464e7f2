"""A regular expression either gives `re`'s answer or is refused. It never hangs."""

import re
from contextlib import suppress

import pytest
from builders import write_arrays
from explorer import exploring
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from probe_tui import ProbeError, compare
from probe_tui.core.query.filter import parse_filter
from probe_tui.parsers import patterns
from probe_tui.parsers.patterns import Pattern

NAME = "model_layers_11_self_attention_query_key_value_projection_weight_grad0"
SLOW = r"(\w|\w\w)*\W\W"
REFUSAL = "is too slow"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setattr(patterns, "PATIENCE_SECONDS", 0.2)  # a worker process keeps the real one
    return [write_arrays(tmp_path / side, {NAME: [1], "bias": [2], "fc_bias": [3]}) for side in "ab"]


def test_a_repeat_inside_a_repeat_is_answered_or_refused(runs):
    rows = compare(*runs, jobs=0).rows
    with suppress(ProbeError):
        assert rows.filter(r"/(\w+_?)+bias/").column("name") == ["fc_bias"]
    for term in (f"/{SLOW}/", f"!name:/{SLOW}/"):
        with pytest.raises(ProbeError, match=REFUSAL):
            rows.filter(term)


@pytest.mark.parametrize("jobs", [0, 1])
def test_in_a_mapping_file_it_is_status_2_with_the_line(command, runs, tmp_path, jobs):
    (tmp_path / "rules").write_text(f"fc -> linear\n{SLOW} -> x\n")
    result = command(*runs, "--map", tmp_path / "rules", "--jobs", jobs)
    assert result.exit_code == 2
    assert f"rules: line 2: the regular expression {REFUSAL}" in result.output


def test_names_that_are_each_a_little_slow_add_up(monkeypatch):
    monkeypatch.setattr(patterns, "PATIENCE_SECONDS", 0.5)
    pattern = Pattern(SLOW, "it")
    assert not pattern.is_in(NAME[:20])
    with pytest.raises(ProbeError, match=REFUSAL):
        any(pattern.is_in(NAME[:20]) for _ in range(100_000))


async def test_the_explorer_refuses_it_and_goes_on(runs):
    async with exploring(*runs) as ui:
        await ui.answer("/", "bias")
        assert REFUSAL in await ui.answer("/", f"/{SLOW}/")
        assert ui.app.selection.filter.text == "bias"


async def test_a_filter_that_proves_slow_as_rows_come_in_is_cleared(runs):
    async with exploring(*runs, start=False) as ui:
        ui.app.select(filter=parse_filter(f"/{SLOW}/"))
        ui.app.scan.start()
        await ui.settle()
        assert "The filter was cleared" in ui.text() and "fc_bias" in ui.text()


PARTS = [
    *"ab1_.{}[]()|*+?^$,-i",
    r"\w",
    r"\b",
    r"\1",
    "(?i)",
    "(?=",
    "(?<!",
    "(?P<n>",
    "{2}",
    "{,2}",
    "{e<=1}",
]


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=6).map("".join))
def test_a_pattern_means_what_it_means_to_re(text):
    expected, name = None, "aab1_a{i}.b[1]-A{e<=1}"
    with suppress(re.error):
        expected = re.sub(text, r"<\g<0>>", name)
    assume(expected is not None)
    assert Pattern(text, "it").replace(name, r"<\g<0>>") == expected
