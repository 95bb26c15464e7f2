"""The options of 0.1.0, each as a keyword of `compare` and as a flag."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from builders import backward, forward, tensor, write_arrays, write_msprobe
from dask_cluster import Cluster

from probe_tui import compare, open_run

VALUES = np.linspace(1, 2, 16)


@pytest.fixture
def passes(command):
    """Whether the runs pass, on which the keywords and the flags must agree."""

    def check(runs, *flags, **keywords):
        passed = compare(*runs, jobs=0, **keywords).passed
        assert command(*runs, *flags).status == (0 if passed else 1)
        return passed

    return check


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace")
    data = {"Torch.relu.0.forward": forward(), "Torch.relu.0.backward": backward()}
    for number in range(4):
        write_msprobe(folder, data, f"step{number}/rank{number}")
    return folder


def exported(result, column):
    return {row[column] for row in csv.DictReader(io.StringIO(result.out))}


@pytest.mark.parametrize(("keyword", "column"), [("steps", "step"), ("ranks", "rank")])
@pytest.mark.parametrize(
    ("text", "numbers"), [("1", [1]), ("0,2-3", [0, 2, 3]), ("2-", range(2, 4)), ("0-7", range(4))]
)
def test_steps_and_ranks(command, trace, keyword, column, text, numbers):
    for choice in (text, numbers):
        assert set(compare(trace, trace, jobs=0, **{keyword: choice}).rows.column(column)) == set(numbers)
    assert set(compare(trace, trace, jobs=0, **{keyword: numbers[0]}).rows.column(column)) == {numbers[0]}
    result = command(trace, trace, f"--{column}", text, "--export", "-")
    assert exported(result, column) == set(map(str, numbers))


def test_categories(command, trace):
    both = ["forward", "backward"]
    assert set(compare(trace, trace, jobs=0, categories="backward").rows.column("category")) == {"backward"}
    assert set(compare(trace, trace, jobs=0, categories=both).rows.column("category")) == set(both)
    flags = [trace, trace, "--export", "-", "--category", "backward"]
    assert exported(command(*flags), "category") == {"backward"}
    assert exported(command(*flags, "--category", "forward"), "category") == set(both)


def test_tolerances(passes, pair):
    assert passes(pair, "--rtol", "0.6", rtol=0.6)
    assert not passes(pair, "--rtol", "0.4", rtol=0.4)
    assert passes(pair, "--atol", "1.6", atol=1.6)
    assert not passes(pair, "--atol", "1.4", atol=1.4)
    assert passes(pair, "--rtol", "0.4", "--atol", "0.4", rtol=0.4, atol=0.4)


@pytest.mark.parametrize("name", ["fp32", "tf32", "fp16", "bf16", "fp8"])
def test_precision(passes, tmp_path, name):
    runs = [write_arrays(tmp_path / side, {"x": VALUES + gap}) for side, gap in (("a", 0), ("b", 1e-7))]
    assert not passes(runs)
    assert passes(runs, "--precision", name, precision=name)


def test_loss_scale(passes, tmp_path):
    def run(scale):
        gradient = tensor(VALUES * scale)
        data = {"Torch.relu.0.forward": forward(), "Torch.relu.0.backward": backward(gradient, gradient)}
        return write_msprobe(tmp_path / str(scale), data)

    runs = run(1), run(1024)
    assert passes(runs, "--loss-scale", "1024", loss_scale=1024)
    assert not passes(runs, "--loss-scale", "2", loss_scale=2.0)


@pytest.mark.parametrize("given_as", [str, Path, open_run])
def test_noise(passes, tmp_path, given_as):
    *runs, noise = (
        write_arrays(tmp_path / side, {"x": VALUES + gap * np.resize([1, -1], 16)})
        for side, gap in (("golden", 0), ("test", 1e-3), ("noise", -1e-3))
    )
    assert not passes(runs)
    assert passes(runs, "--noise", noise, noise=given_as(noise))


def test_maps(passes, tmp_path):
    golden = write_arrays(tmp_path / "golden", {"a": VALUES, "b": -VALUES})
    runs = golden, write_arrays(tmp_path / "test", {"x": VALUES, "y": -VALUES})
    (rules := tmp_path / "rules.txt").write_text("# test -> golden\n^x -> a\n")
    (words := tmp_path / "words.yaml").write_text("y: b\n")
    assert not passes(runs, "--map", rules, maps=rules)
    assert passes(runs, "--map", rules, "--map", words, maps=[rules, str(words)])
    assert compare(*runs, jobs=0, maps=str(rules)).filter("name:a")[0].test_name == "x"


def test_jobs(command, pair):
    assert compare(*pair, jobs=1).counts == compare(*pair, jobs=0).counts
    result = command(*pair, "--jobs", "1", "--export", "-")
    assert exported(result, "verdict") == {"identical", "differs"}


def test_progress(pair):
    shares = []
    compare(*pair, jobs=0, progress=shares.append)
    assert shares and all(0 <= share <= 1 for share in shares)


@pytest.fixture
def settled(samples):
    """A sample, since files that were just written are not cached."""
    return samples / "paddle" / "golden", samples / "paddle" / "test"


def is_used(folder):
    return any(path.is_file() for path in folder.rglob("*"))


def test_cache_keyword(settled, cache_home, tmp_path):
    counts = compare(*settled, jobs=0).counts
    assert compare(*settled, jobs=0, cache=False).counts == counts
    assert compare(*settled, jobs=0, cache=tmp_path).counts == counts
    assert is_used(tmp_path) and not is_used(cache_home)
    assert compare(*settled, jobs=0, cache=True).counts == counts
    assert is_used(cache_home)


def test_no_cache_flag(command, settled, cache_home):
    assert command(*settled, "--no-cache").status == 1
    assert not is_used(cache_home)
    assert command(*settled).status == 1
    assert is_used(cache_home)


def test_scheduler(pair, tmp_path):
    pytest.importorskip("distributed", reason="needs the extra `cluster`")
    with Cluster(tmp_path) as cluster:
        cluster.add_worker()
        assert compare(*pair, scheduler=cluster.address).counts == compare(*pair, jobs=0).counts
        # In a process of its own, since this flag turns logging off.
        flags = ["--scheduler", cluster.address, "--filter", "failing", "--export", "-"]
        result = subprocess.run([sys.executable, "-m", "probe_tui", *pair, *flags], capture_output=True)
    assert (result.returncode, len(result.stdout.splitlines())) == (1, 2)


def test_replay(command, sample_pair):
    pytest.importorskip("torch", reason="replay needs the extra `torch`")
    runs = [run / "step0" / "rank1" for run in sample_pair]
    # The runs differ in an argument, but each kernel is right for what it was given.
    assert compare(runs[1], jobs=0, replay=True).counts["close"] > 0
    result = command(*runs, "--replay", "--export", "-")
    assert (result.status, exported(result, "category")) == (0, {"golden", "test"})
