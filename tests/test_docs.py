"""The manual's examples do what their pages show, and it names what the product has."""

import errno
import re
from functools import partial

import pytest
from click.testing import CliRunner
from explorer import exploring
from manual import COMMANDS, PAGES, ROOT, SCRIPTS, anchors, assert_quoted, prose

import probe_tui
from probe_tui.core.query.filter import parse_filter
from probe_tui.core.table.columns import COLUMNS
from probe_tui.parsers.errors import as_fatal
from probe_tui.recording.script.command import command as record_command
from probe_tui.tui import keys
from probe_tui.tui.cli import main

HEADLESS = {"--report", "--json", "--export", "--plots"}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "sample_dumps").symlink_to(ROOT / "sample_dumps")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def no_workers(monkeypatch):
    """Starting them would take most of an example's time."""
    for name in ("compare", "compare_models"):
        monkeypatch.setattr(probe_tui, name, partial(getattr(probe_tui, name), jobs=0))


def run(*arguments):
    return CliRunner().invoke(main, [*arguments, "--jobs", "0"], catch_exceptions=False)


@pytest.mark.parametrize("example", COMMANDS, ids=str)
def test_each_command_has_the_status_and_the_output_that_its_page_shows(example, checkout):
    shown = re.search(r"  # (with --report, )?exit status (\d)$", example.code)
    assert shown, "a command on the sample dumps must show its exit status"
    arguments = example.arguments
    assert bool(shown[1]) == HEADLESS.isdisjoint(arguments), "the explorer itself exits with 0"
    if "--scheduler" in arguments:  # that address is not ours; the cluster's tests start a scheduler
        del arguments[(at := arguments.index("--scheduler")) : at + 2]
    if "--replay" in arguments:
        pytest.importorskip("torch")
    if "sample_dumps/gguf/test" in arguments:
        pytest.importorskip("gguf")
    result = run(*arguments, *["--report"] * bool(shown[1]))
    assert result.exit_code == int(shown[2]), result.output
    assert result.output or len(list(checkout.iterdir())) > 1
    for quote in example.outputs:
        assert_quoted(quote, result.output)


@pytest.mark.parametrize("example", [example for example in COMMANDS if example.screens], ids=str)
async def test_each_quoted_screen_is_the_real_one(example, checkout):
    async with exploring(*example.arguments, size=(80, 24)) as ui:
        screen = "\n".join(strip.text for strip in ui.app.screen._compositor.render_strips())
    assert [line for line in "".join(example.screens).splitlines() if line not in screen] == [], screen


@pytest.mark.parametrize("example", SCRIPTS, ids=lambda example: example.page)
def test_each_python_example_prints_what_its_page_shows(example, checkout, no_workers, capsys):
    if "torch" in example.code:
        pytest.importorskip("torch")
    exec(compile(example.code, example.page, "exec"), names := {})
    tests = [function() for name, function in names.items() if name.startswith("test_")]
    output = capsys.readouterr().out
    assert output or tests or len(list(checkout.iterdir())) > 1
    for line in re.findall(r"print\(.*\)  # (.*)", example.code):
        assert line in output.splitlines()
    for quote in example.outputs:
        assert_quoted(quote, output)


def test_the_port_passes_once_it_is_mended_as_its_page_says(no_workers):
    pytest.importorskip("torch")
    (code,) = (example.code for example in SCRIPTS if example.page == "docs/ports.md")
    exec(code.replace("(silu, gelu, silu)", "(silu,) * 3"), names := {})
    assert names["comparison"].passed


def test_the_readme_runs_a_command_that_is_tested():
    (arguments,) = re.findall(r"bin/probe-tui (.*)", PAGES["README.md"])
    assert arguments.split() in [example.arguments for example in COMMANDS]


def test_the_quoted_messages_are_the_real_ones(checkout):
    (checkout / "logits.mat").write_bytes(b"MATLAB 5.0 MAT-file\0")
    result = run("logits.mat")
    assert result.exit_code == 2 and f"```text\n{result.output}```" in PAGES["docs/formats/home_made.md"]
    assert f"probe-tui: {as_fatal(OSError(errno.EMFILE, ''))}\n```" in PAGES["docs/limits.md"]


def test_the_quoted_notice_of_a_broken_plugin_is_the_real_one(checkout, monkeypatch):
    (info := checkout / "probe_tui_layers-0.1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: probe-tui-layers\nVersion: 0.1\n")
    (info / "entry_points.txt").write_text("[probe_tui.formats]\nlayers = missing:FORMAT\n")
    monkeypatch.syspath_prepend(checkout)
    notice, *_ = probe_tui.open_run("sample_dumps/home_made/golden").notices
    assert f"```text\n{notice}\n```" in PAGES["docs/plugins.md"]


def test_every_flag_key_column_and_public_name_is_documented():
    flags = [name for option in main.params for name in option.opts if name.startswith("--")]
    assert [flag for flag in flags if flag not in PAGES["docs/command-line.md"]] == []
    flags = [name for option in record_command.params for name in option.opts if name.startswith("--")]
    assert [flag for flag in flags if flag not in PAGES["docs/probe-record.md"]] == ["--version"]
    letters = [it.keys for it in keys.COMMANDS if len(it.keys) == 1 and it.keys not in "234"]
    assert [key for key in letters if f"`{key}`" not in PAGES["docs/keys.md"]] == []
    columns = {re.sub("^(golden|test)_(?!name)", "", column) for column in COLUMNS}
    assert [column for column in columns if f"`{column}`" not in PAGES["docs/columns.md"]] == []
    assert [name for name in probe_tui.__all__ if f"`{name}" not in PAGES["docs/api.md"]] == []


def test_every_filter_example_parses():
    terms = re.findall(r"^\| `(.+?)` \|", PAGES["docs/filters.md"], re.MULTILINE)
    assert len(terms) > 10 and all(len(parse_filter(term).tests) == 1 for term in terms)


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve_and_the_readme_lists_the_page(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(PAGES[page])):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path.read_text("utf-8")), f"{target}#{anchor}"
    assert page == "README.md" or f"({page})" in PAGES["README.md"]


def test_the_files_that_the_manual_names_exist():
    text = "\n".join(PAGES.values())
    paths = re.findall(r"[` ]((?:benchmarks|probe_tui|sample_dumps|tests|tools)/[\w/.-]*\w)", text)
    assert len(paths) > 50 and [path for path in paths if not (ROOT / path).exists()] == []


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
