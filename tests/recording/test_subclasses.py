"""Tensor subclasses that only wrap their values."""

import os
import subprocess
import sys

import numpy as np
import pytest
from builders import by_name, failing

import probe_tui

torch = pytest.importorskip("torch")
import tensor_parallel  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402

OUTPUT = "Module.2.Linear.forward.0.output.0"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parallel")
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, tensor_parallel.__file__, str(folder)]
    ranks = [subprocess.Popen([*command, rank], env=os.environ | loopback) for rank in "01"]
    try:
        tensor_parallel.record(folder / "golden")
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return folder / "golden", folder / "test"


@pytest.mark.parametrize("level", tensor_parallel.LEVELS)
@pytest.mark.parametrize("rank", [0, 1])
def test_what_a_rowwise_layer_returns_is_the_reduced_result(runs, level, rank):
    golden, test = (run / level / "step0" / f"rank{n}.h5" for run, n in zip(runs, (0, rank), strict=True))
    rows = by_name(probe_tui.compare(golden, test, jobs=0))
    for name in (OUTPUT, "Module.3.Tanh.forward.0.input.0", "Module.Sequential.backward.0.output.0"):
        assert rows[name].verdict in ("identical", "close"), name


def test_a_collective_is_read_once_it_has_finished(runs):
    rows = probe_tui.compare(runs[1] / "ops", jobs=0).rows
    whole = by_name(probe_tui.compare(runs[0] / "ops", jobs=0))[OUTPUT].load()[0]
    reduced = rows.filter("op:*all_reduce role:output category:forward")
    for row in reduced:
        np.testing.assert_allclose(row.load()[0], whole, atol=1e-5)
    assert len(reduced) == 2


def test_two_tensor_parallel_ranks_agree_with_one(runs):
    assert failing(probe_tui.compare(*(run / "modules" for run in runs), jobs=0)) == {}


class Scaled(torch.Tensor):
    """Keeps integers and a scale, as a quantised weight does."""

    @staticmethod
    def __new__(cls, levels, scale):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, levels.shape, dtype=torch.float32)
        wrapper.levels, wrapper.scale = levels, scale
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.detach.default:
            return cls(args[0].levels, args[0].scale)
        return function(*tree_map_only(cls, lambda t: t.levels * t.scale, args), **(kwargs or {}))


class Refusing(Scaled):
    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.detach.default:
            return args[0]
        raise AssertionError(function)


class Idle(Scaled):
    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return args[0]


@pytest.mark.parametrize("statistics_only", [False, True])
def test_any_other_wrapper_gives_its_own_values_or_none(tmp_path, statistics_only):
    with probe_tui.record(torch.nn.Identity(), tmp_path, statistics_only=statistics_only) as recorder:
        for kind in (Scaled, Refusing, Idle):
            recorder.save(kind.__name__, kind(torch.tensor([2, 4, 6]), 0.5))
        recorder.save("zeros", torch._efficientzerotensor(3))
    rows = probe_tui.compare(tmp_path, jobs=0).rows
    assert [(row.verdict, row.golden_min, row.golden_max) for row in rows] == [
        ("finite", 1, 3),
        ("unchecked", None, None),
        ("unchecked", None, None),
        ("finite", 0, 0),
    ]
