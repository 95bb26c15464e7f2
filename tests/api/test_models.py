"""`compare_models`."""

import copy
import random
import tempfile
from functools import partial

import pytest

import probe_tui
from probe_tui.api import models
from probe_tui.api.free_memory import free_memory

torch = pytest.importorskip("torch")
nn = torch.nn
compare_models = partial(probe_tui.compare_models, jobs=0)


class Restless(nn.Module):
    """Changes all that a forward pass can."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 64, max_norm=1.0)
        self.norm, self.drop = nn.BatchNorm1d(64), nn.Dropout()
        self.register_buffer("calls", torch.zeros(()))
        self.seen = []

    def forward(self, x, fail=False):
        self.calls += 1
        self.seen.append(1)
        self.last = x.mul_(2) + torch.rand_like(x) + random.random() + self.table(torch.tensor(1))
        if fail:
            raise ValueError("the model's own")
        return self.drop(self.norm(self.last)) * self.calls


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return nn.TransformerEncoderLayer(64, 4, 128)


def notices(comparison):
    return " ".join(comparison.as_dict()["notices"])


@pytest.mark.parametrize("fail", [False, True])
def test_models_inputs_and_generators_are_left_as_they_were(fail, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    golden, x = Restless(), torch.ones(8, 64)
    golden.norm.eval()
    test = copy.deepcopy(golden).bfloat16()
    pending = golden.norm(x).sum()
    before, buffer = copy.deepcopy(golden.state_dict()), golden.calls
    generators = torch.get_rng_state().tolist(), random.getstate()
    if fail:
        with pytest.raises(ValueError, match="own"):
            compare_models(golden, test, x, test_inputs={"x": x, "fail": True})
    else:
        compare_models(golden, golden, (x,)).check()
        compare_models(golden, test, x)
    assert not list(tmp_path.glob("probe-tui-*"))
    assert (torch.get_rng_state().tolist(), random.getstate()) == generators
    assert all(torch.equal(before[name], value) for name, value in golden.state_dict().items())
    assert golden.calls is buffer and golden.seen == [] and not hasattr(golden, "last") and (x == 1).all()
    for model in (golden, test):
        assert [module.training for module in model.modules()] == [True, True, False, True]
        assert all(weight.grad is None for weight in model.parameters())
    pending.backward()  # raises if a tensor that it needs was written to


def test_a_fault_in_a_coarser_model_is_found_above_the_measured_noise(layer):
    test, x = copy.deepcopy(layer).bfloat16(), torch.randn(2, 16, 64)
    healthy = compare_models(layer, test, x)
    assert healthy.passed and "also run in bfloat16" in notices(healthy)
    assert "probe-tui-" not in healthy.report() and healthy.rows[0].load()[1].dtype.name == "bfloat16"
    test.norm1.eps = 0.1
    assert compare_models(layer, test, x).suspects[0].module == "norm1"


def test_without_room_or_wish_there_is_no_noise_run(layer, monkeypatch):
    test, x = copy.deepcopy(layer).bfloat16(), torch.randn(2, 16, 64)
    assert "noise" not in notices(compare_models(layer, test, x, noise=False))
    assert "noise" not in notices(compare_models(test, layer, x))
    monkeypatch.setattr(models, "free_memory", lambda: 1000)
    comparison = compare_models(layer, test, x)
    assert comparison.passed and "too little memory" in notices(comparison)


def test_a_golden_that_cannot_run_in_the_tests_dtype_is_still_compared():
    class Wide(nn.Linear):
        def forward(self, x):
            return super().forward(x.float())

    golden, test = Wide(64, 64), nn.Linear(64, 64)
    test.load_state_dict(golden.state_dict())
    comparison = compare_models(golden, test.bfloat16(), torch.randn(8, 64))
    assert "could not be run in bfloat16" in notices(comparison)


def test_the_lowest_number_of_a_mask_stays_finite():
    mask = torch.full((4,), torch.finfo(torch.float32).min)
    comparison = compare_models(nn.PReLU(), nn.PReLU().half(), mask, noise=False)
    assert comparison.filter("role:input")[0].load()[1].tolist() == [-65504] * 4


def test_mistakes_are_named(layer):
    with pytest.raises(probe_tui.ProbeError, match=r"test must be a torch\.nn\.Module"):
        compare_models(layer, print, None)
    with pytest.raises(probe_tui.ProbeError, match="lazy"):
        compare_models(nn.LazyLinear(3), layer, None)
    with pytest.raises(probe_tui.ProbeError, match="no call of golden"):
        compare_models(layer, layer, torch.ones(2, 2, 64), modules="self_attn.out_proj")
    with pytest.raises(TypeError, match="rtoll"):
        compare_models(layer, layer, None, rtoll=1)
    with pytest.raises(probe_tui.ProbeError, match="use compare_models"):
        probe_tui.compare(layer, layer)


def test_free_memory_is_the_lesser_of_the_machines_and_the_containers(tmp_path):
    (tmp_path / "meminfo").write_text("MemTotal: 99 kB\nMemAvailable:    8 kB\n")
    assert free_memory(tmp_path / "meminfo", tmp_path) == 8192
    (tmp_path / "memory.max").write_text("5000\n")
    (tmp_path / "memory.stat").write_text("anon 1000\nfile 3000\n")
    assert free_memory(tmp_path / "meminfo", tmp_path) == 4000


@pytest.mark.parametrize(("extra", "passes"), [(0.006, True), (0.02, False)])
def test_the_test_may_round_somewhat_more_than_the_copy_of_golden(extra, passes):
    torch.manual_seed(0)
    golden, x = nn.Linear(64, 64), torch.randn(32, 64)
    test = copy.deepcopy(golden).bfloat16()
    noise = 1 + extra * torch.randn(32, 64)
    test.forward = lambda x: (nn.Linear.forward(test, x) * noise).bfloat16()
    assert compare_models(golden, test, x).passed == passes
