"""The package that docs/plugins.md shows, and some broken ones, are installed with pip and then used."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from builders import failing, write_arrays
from click.testing import CliRunner
from dask_cluster import Cluster

from probe_tui import ProbeError, compare, formats, open_run
from probe_tui.core.engine import pending
from probe_tui.core.engine.explain_jobs import ExplainJob
from probe_tui.core.engine.jobs import MeasureJob, PairJob
from probe_tui.formats import Format
from probe_tui.parsers.plugins import Plugins
from probe_tui.parsers.registry import Registry
from probe_tui.tui.cli import main

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/plugins.md").read_text("utf-8")
SHOWN = dict(re.findall(r'```\w+ title="(.+?)"\n(.*?)```', PAGE, re.DOTALL))
EXAMPLE = {name: SHOWN[name] for name in ("pyproject.toml", "probe_tui_layers.py")}
VALUES = np.linspace(1, 2, 50_000, dtype=np.float32)

BROKEN = {
    "pyproject.toml": """
[project]
name = "probe-tui-trouble"
version = "3"
[tool.setuptools]
py-modules = ["probe_tui_trouble", "probe_tui_absent", "probe_tui_exits"]
[project.entry-points."probe_tui.formats"]
absent = "probe_tui_absent:FORMAT"
exits = "probe_tui_exits:FORMAT"
crashes = "probe_tui_trouble:CRASHES"
damaged = "probe_tui_trouble:DAMAGED"
empty = "probe_tui_trouble:EMPTY"
function = "probe_tui_trouble:refuse"
misnamed = "probe_tui_trouble:PLAIN"
plain = "probe_tui_trouble:PLAIN"
layers = "probe_tui_trouble:CRASHES"
""",
    "probe_tui_absent.py": "import missing",
    "probe_tui_exits.py": "raise SystemExit('no licence')",
    "probe_tui_trouble.py": """
from probe_tui.formats import DumpError, Format, Run
def refuse(path):
    raise DumpError("its index is cut short")
CRASHES = Format("crashes", "1", lambda path: 1 / 0)
DAMAGED = Format("damaged", "1", refuse)
EMPTY = Format("empty", "1", lambda path: Run(path, "empty", []))
PLAIN = Format("plain", "1", refuse)
""",
}
PROBLEMS = {
    "absent": "cannot be loaded (ModuleNotFoundError: No module named 'missing')",
    "exits": "cannot be loaded (SystemExit: no licence)",
    "crashes": "failed on golden (ZeroDivisionError: division by zero)",
    "damaged": "failed on golden (its index is cut short)",
    "empty": "failed on golden (TypeError: a Run needs a list of one Source or more)",
    "function": "cannot be loaded (TypeError: probe_tui_trouble:refuse is not a Format)",
    "misnamed": "cannot be loaded (ValueError: its Format is named 'plain', unlike its entry point)",
    "plain": "is not used, since a built-in format has that name",
    "layers": "is not used, since probe-tui-layers 0.1 has that name",
}


def install(tmp_path_factory, files):
    project, site = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("site")
    for name, text in files.items():
        (project / name).write_text(text)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", site, project], check=True)
    return site


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return install(tmp_path_factory, EXAMPLE)


@pytest.fixture(scope="module")
def revised(tmp_path_factory):
    """Only the format's version differs, not the package's."""
    files = {name: text.replace('version="1"', 'version="2"') for name, text in EXAMPLE.items()}
    return install(tmp_path_factory, files)


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    return install(tmp_path_factory, BROKEN)


@pytest.fixture
def use(monkeypatch):
    """Makes exactly these installations visible, as if Python had just started."""
    path = list(sys.path)

    def use(*sites):
        monkeypatch.setattr(sys, "path", [*map(str, sites), *path])
        sys.modules.pop("probe_tui_layers", None)

    yield use
    sys.modules.pop("probe_tui_layers", None)


@pytest.fixture
def pair(tmp_path):
    """The fault starts at `attention`."""
    for side, scale in (("golden", 1), ("test", 2)):
        write_arrays(tmp_path / side, {"0": VALUES, "1": VALUES * scale, "2": VALUES * scale + 1})
        (tmp_path / side / "layers.txt").write_text(SHOWN["layers.txt"])
    return tmp_path / "golden", tmp_path / "test"


def test_the_command_reads_an_installed_format_in_worker_processes(example, pair):
    path = os.pathsep.join(filter(None, [str(example), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "probe_tui", *pair, "--jobs", "1"]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "")
    assert "attention" in result.stdout.partition("\n")[0]
    assert f"{pair[0]} (layers)" in result.stdout and "left out" not in result.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="only there does another process recognise the dumps")
def test_its_prints_show_only_without_workers(example, pair):
    script = """
import probe_tui_layers as layers
from probe_tui.tui.cli import main
run, read = layers.Run, layers.Layers.read
layers.Run = lambda *arguments: print("found", flush=True) or run(*arguments)
layers.Layers.read = lambda source: print("read", flush=True) or read(source)
main()
"""
    path = os.pathsep.join(filter(None, [str(example), os.environ.get("PYTHONPATH")]))
    for jobs, printed in (("1", ""), ("0", "found\nfound\nread\nread\n")):
        command = [sys.executable, "-c", script, *pair, "--jobs", jobs, "--no-cache"]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
        assert done.stdout.startswith(f"{printed}Starts at attention") and not done.stderr


def test_only_files_that_it_does_not_list_are_left_out(example, use, pair):
    use(example)
    assert open_run(pair[0]).notices == []
    np.save(pair[0] / "extra.npy", VALUES)
    assert open_run(pair[0]).notices == ["extra.npy: array data beside the layers dump, left out"]


def test_it_goes_before_logs_and_plain_files_but_can_be_overruled(example, use, pair, tmp_path):
    logs = shutil.copytree(ROOT / "sample_dumps/paddle/golden", tmp_path / "wrapper/logs")
    shutil.copy(pair[0] / "layers.txt", logs)
    assert [open_run(path).format for path in (pair[0], logs.parent)] == ["plain", "paddle"]
    use(example)
    assert [open_run(path).format for path in (pair[0], logs.parent)] == ["layers", "layers"]
    assert open_run(pair[0], "plain").format == "plain"


def test_it_keeps_a_name_that_a_later_built_in_format_took(monkeypatch):
    own = Format("sglang", "1", lambda path: None)
    monkeypatch.setattr(Plugins, "names", lambda self: ["sglang"])
    monkeypatch.setattr(Plugins, "load", lambda self, name: own)
    assert Registry().get("sglang") is own
    assert list(Registry().names()).count("sglang") == 1


def test_it_can_be_named_and_completed(example, use, pair, sample_pair):
    use(example)
    assert open_run(pair[0], "layers").format == "layers"
    with pytest.raises(ProbeError, match="not a layers dump"):
        open_run(sample_pair[0], "layers")
    with pytest.raises(ProbeError, match=r"choose from .*recsdk, layers, sglang, .*paddle"):
        open_run(pair[0], "layer")
    words = {"COMP_WORDS": "probe-tui --format la", "COMP_CWORD": "2", "_PROBE_TUI_COMPLETE": "bash_complete"}
    assert CliRunner().invoke(main, prog_name="probe-tui", env=words).output.split() == ["plain,layers"]


def test_damage_makes_its_rows_unreadable(example, use, pair):
    use(example)
    (pair[1] / "layers.txt").write_text("embed\n")
    comparison = compare(*pair, jobs=0)
    assert set(failing(comparison).values()) == {"unreadable"}
    assert "each line must hold a name" in comparison.report()


def test_a_new_version_repeats_every_kind_of_job(example, revised, use, pair, monkeypatch, cache_home):
    monkeypatch.setattr(pending, "SETTLE_SECONDS", 0)
    ran = Counter()
    for kind in (PairJob, MeasureJob, ExplainJob):
        monkeypatch.setattr(kind, "run", lambda job, run=kind.run: ran.update([type(job)]) or run(job))

    def work_with(site):
        use(site)
        ran.clear()
        compare(*pair, jobs=0, cache=True)
        return set(ran)

    assert work_with(example) == {PairJob, MeasureJob, ExplainJob}
    assert work_with(example) == set()
    assert work_with(revised) == {PairJob, MeasureJob, ExplainJob}


def test_broken_plugins_are_named_and_cost_nothing_else(example, broken, use, pair, tmp_path):
    healthy = [write_arrays(tmp_path / "plain" / side, {"w": VALUES}) for side in ("golden", "test")]
    first_line = compare(*healthy, jobs=0).report().partition("\n")[0]
    use(broken, example)
    assert compare(*healthy, jobs=0).report().partition("\n")[0] == first_line
    assert sorted(open_run(healthy[0]).notices) == [
        f"plug-in {name!r} of probe-tui-trouble 3 {problem}" for name, problem in sorted(PROBLEMS.items())
    ]
    assert set(failing(compare(*pair, jobs=0))) == {"attention", "head"}


@pytest.mark.parametrize("chosen", [None, "absent", "damaged"])
def test_a_broken_plugin_is_named_in_the_error(broken, use, tmp_path, chosen):
    use(broken)
    (tmp_path / "golden").mkdir()
    with pytest.raises(ProbeError, match=re.escape(PROBLEMS[chosen or "crashes"])):
        open_run(tmp_path / "golden", chosen)


def test_a_cluster_needs_the_same_version_on_its_workers(example, revised, use, pair, tmp_path):
    pytest.importorskip("distributed")
    with Cluster(tmp_path) as cluster:
        cluster.add_worker(f"sys.path.append({str(example)!r})")
        use(example)
        assert set(failing(compare(*pair, scheduler=cluster.address))) == {"attention", "head"}
        use(revised)
        with pytest.raises(ProbeError, match=r"lacks the format layers 2, from probe-tui-layers 0\.1"):
            compare(*pair, scheduler=cluster.address)


def modules_after_opening(path, *sites):
    code = "import sys, probe_tui; sys.path += sys.argv[2:]; probe_tui.open_run(sys.argv[1]); "
    code += "print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code, path, *sites], text=True).split())


def test_start_up_imports_only_what_it_needs(example, sample_pair):
    unneeded = {"importlib.metadata", "probe_tui_layers", "probe_tui.parsers.layouts.plain"}
    assert modules_after_opening(sample_pair[0], example) & unneeded == set()


def test_every_name_for_plugins_is_documented():
    assert [name for name in formats.__all__ if f"`{name}`" not in PAGE] == []
