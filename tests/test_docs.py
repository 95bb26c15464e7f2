"""The manual's commands and examples run, and it names what the product has."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner
from explorer import exploring, sample

import probe_tui
from probe_tui.core.query.filter import parse_filter
from probe_tui.core.table.columns import COLUMNS
from probe_tui.recording.script.command import command as record_command
from probe_tui.tui.cli import main
from probe_tui.tui.keys import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def blocks(language):
    return [
        (page, code)
        for page, text in PAGES.items()
        for code in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    ]


COMMAND_LINES = sorted(
    {line for _, code in blocks("sh") for line in re.findall(r"probe-tui( +sample_dumps/.*)", code)}
)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "sample_dumps").symlink_to(ROOT / "sample_dumps")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_each_command_on_the_samples_runs(line, checkout):
    arguments = shlex.split(line, comments=True)
    if "--scheduler" in arguments:
        pytest.skip("its address is not ours; the cluster's tests start a scheduler of their own")
    if "--replay" in arguments:
        pytest.importorskip("torch")
    result = CliRunner().invoke(main, [*arguments, "--jobs", "0"], catch_exceptions=False)
    assert result.exit_code in (0, 1), result.output
    assert result.output or len(list(checkout.iterdir())) > 1


@pytest.mark.parametrize(("page", "code"), blocks("python"), ids=lambda value: value[:24])
def test_each_python_example_runs(page, code, checkout, capsys):
    if "torch" in code and find_spec("torch") is None:
        pytest.skip("needs torch")
    exec(compile(code, page, "exec"), {})
    assert capsys.readouterr().out or len(list(checkout.iterdir())) > 1


async def test_the_walk_through_shows_the_real_screen():
    async with exploring(*sample("llama"), size=(80, 24)) as ui:
        lines = [strip.text.rstrip() for strip in ui.app.screen._compositor.render_strips()]
    assert "\n".join(lines) in PAGES["docs/walk-through.md"]


def test_the_walk_through_quotes_the_real_answer(sample_pair):
    assert (
        probe_tui.compare(*sample_pair, jobs=0).report().partition("\n")[0] in PAGES["docs/walk-through.md"]
    )


@pytest.mark.parametrize(
    ("name", "test"), [("curves", "test"), ("training", "test"), ("training", "test_healthy")]
)
def test_the_training_page_quotes_the_real_answers(name, test):
    golden = sample(name)[0]
    summary = probe_tui.compare(golden, golden.with_name(test), jobs=0).as_dict()["summary"]
    assert summary.rpartition("; healthy")[2] + "\n```" in PAGES["docs/training.md"]


def test_every_flag_key_column_and_public_name_is_documented():
    flags = [name for option in main.params for name in option.opts if name.startswith("--")]
    assert [flag for flag in flags if flag not in PAGES["docs/command-line.md"]] == []
    flags = [name for option in record_command.params for name in option.opts if name.startswith("--")]
    assert [flag for flag in flags if flag not in PAGES["docs/probe-record.md"]] == ["--version"]
    keys = [command.keys for command in COMMANDS if len(command.keys) == 1 and command.keys not in "234"]
    assert [key for key in keys if f"`{key}`" not in PAGES["docs/keys.md"]] == []
    columns = {re.sub("^(golden|test)_(?!name)", "", column) for column in COLUMNS}
    assert [column for column in columns if f"`{column}`" not in PAGES["docs/columns.md"]] == []
    assert [name for name in probe_tui.__all__ if f"`{name}" not in PAGES["docs/api.md"]] == []


def test_every_filter_example_parses():
    terms = re.findall(r"^\| `(.+?)` \|", PAGES["docs/filters.md"], re.MULTILINE)
    assert len(terms) > 10 and all(len(parse_filter(term).tests) == 1 for term in terms)


def test_links_resolve_and_the_readme_lists_every_page():
    for page, text in PAGES.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (ROOT / page).parent.joinpath(target).exists(), f"{page}: {target}"
    assert [page for page in PAGES if page != "README.md" and f"({page})" not in PAGES["README.md"]] == []


@pytest.mark.parametrize(
    ("typed", "offered"), [("--prec", "--precision"), ("--view tr", "trend"), ("--format pa", "paddle")]
)
def test_shell_completion(typed, offered):
    words = {
        "COMP_WORDS": f"probe-tui {typed}",
        "COMP_CWORD": str(len(typed.split())),
        "_PROBE_TUI_COMPLETE": "bash_complete",
    }
    assert CliRunner().invoke(main, prog_name="probe-tui", env=words).output.split() == [f"plain,{offered}"]


def test_the_port_page_quotes_the_real_answer(capsys):
    pytest.importorskip("torch")
    (code,) = (code for page, code in blocks("python") if page == "docs/ports.md")
    exec(code, {})
    assert capsys.readouterr().out.partition(" (3")[0] in PAGES["docs/ports.md"]
    exec(code.replace("(silu, gelu, silu)", "(silu,) * 3") + "comparison.check()", {})
