"""`compare` on values in memory, and `check`."""

import gc
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import probe_tui
from probe_tui import ProbeError

compare = partial(probe_tui.compare, jobs=0)
X = np.random.default_rng(0).normal(size=(8, 64)).astype(np.float32)


class Foreign:
    """As a JAX array is to NumPy."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        if self.values is None:
            raise TypeError("it is on another host")
        return self.values


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def verdicts(comparison):
    return [(row.name, row.verdict) for row in comparison.rows]


def test_a_lone_array_pairs_with_any_other(tmp_path):
    np.save(tmp_path / "w.npy", X)
    for other in (Foreign(X), X.tolist(), X.astype(">f4"), np.asfortranarray(X), tmp_path / "w.npy"):
        assert [row.verdict for row in compare(X, other).rows] == ["identical"]
    assert not probe_tui.compare(X, X * 1.01, jobs=1).passed
    assert compare(0.5, 0.5).passed and not compare(1, 2).passed
    assert compare(np.array([1, np.nan])).counts["nonfinite"] == 1


def test_nested_values_keep_their_order_and_none_is_dropped():
    @dataclass
    class Output:
        logits: object
        hidden: object

    run = {"z": Output(X, (X, [X, None])), "a/b": 1, "a": {"b": 2.5}, "empty": X[:0], "cache": object()}
    comparison = compare(run, run)
    names = ["z/logits", "z/hidden/0", "z/hidden/1/0", "z/hidden/1/1", "a/b", "a/b#2", "empty", "cache"]
    assert comparison.rows.column("name") == names
    assert comparison.rows[-1].verdict == "unchecked"
    assert "1 unchecked" in comparison.as_dict()["summary"]


def test_it_is_judged_as_the_saved_dict_is(tmp_path):
    noise = np.random.default_rng(1).normal(size=(8, *X.shape)).astype(np.float32)
    golden = {name: X + at for at, name in enumerate(["in", "z", "q", "m", "k", "b", "c", "a"])}
    test = {name: x + (at > 1) * 0.1 * noise[at] for at, (name, x) in enumerate(golden.items())}
    golden["loss"] = test["loss"] = np.float32(0.25)
    np.savez(tmp_path / "golden.npz", **golden)
    np.savez(tmp_path / "test.npz", **test)
    saved = compare(tmp_path / "golden.npz", tmp_path / "test.npz")
    assert saved.suspects[0].name == "q"
    for held in (compare(golden, test), compare(tmp_path / "golden.npz", test)):
        assert verdicts(held) == verdicts(saved)
        assert held.as_dict()["summary"] == saved.as_dict()["summary"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float16", "complex64"])
def test_torch_tensors_keep_their_dtype(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X, requires_grad=True).to(getattr(torch, dtype)).T
    expected = X.T.astype(getattr(ml_dtypes, dtype, dtype))
    row = compare({"x": tensor, "one": tensor[0, 0]}, {"x": expected, "one": expected[0, 0]}).rows[0]
    assert (row.verdict, row.golden_dtype) == ("identical", dtype)


@pytest.mark.parametrize(
    ("golden", "message"),
    [
        ({"a": {"b": Foreign(None)}}, "golden a/b: .*another host"),
        ({"a": np.array([{}])}, "golden a: .*Python objects"),
        (object(), "golden is a object, which is no array"),
        ({}, "golden is an empty dict"),
        (None, "golden is None"),
    ],
)
def test_what_cannot_be_read_is_named_and_leaves_no_file(golden, message, temporary):
    with pytest.raises(ProbeError, match=message) as caught:
        compare(golden, X)
    assert caught.traceback and not list(temporary.iterdir())


def test_a_list_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ProbeError, match="contains itself"):
        compare(loop, X)


def test_the_copies_last_as_long_as_a_row(temporary):
    mine = X.copy()
    comparison = compare({"x": mine}, {"x": X + 1})
    assert str(temporary) not in comparison.report() + str(comparison.as_dict())
    row = comparison.filter("failing")[:1][0]
    mine[:] = 0
    del comparison
    gc.collect()
    assert np.array_equal(row.load()[0], X)
    del row
    assert not list(temporary.iterdir())


def test_no_framework_is_imported_and_only_the_owner_cleans_up_at_exit(temporary):
    script = """if True:
        import os, sys, probe_tui
        kept = probe_tui.compare([1.0, 2.0], [1.0, 2.0], jobs=0)
        if not os.fork():
            sys.exit()
        os.wait()
        print(kept.rows[0].load()[0], {"torch", "jax", "textual"} & set(sys.modules))
    """
    environment = os.environ | {"TMPDIR": str(temporary)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"[1. 2.] set()\n"
    assert not list(temporary.iterdir())


def test_check_raises_the_finding():
    assert compare(X, X).check() is None
    comparison = compare({"same": X, "scaled": X}, {"same": X, "scaled": 2 * X})
    with pytest.raises(AssertionError) as caught:
        comparison.check()
    first, suspect, _ = str(caught.value).split("\n")
    assert first == comparison.as_dict()["summary"] and suspect.startswith("  1. scaled")


def test_explore_needs_a_terminal(capsys):
    with pytest.raises(ProbeError, match="needs a terminal"):
        compare(X, X).explore()
