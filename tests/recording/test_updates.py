"""The rows of the update: what the optimizer got, and what it left."""

import os
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

import probe_tui

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.optim import optimizer as optimizers  # noqa: E402

WEIGHT = "Optimizer.0.weight.update.0."
BATCH = torch.arange(12.0).view(4, 3).sin()


def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.1), nn.Linear(4, 1))


def backward(model, scale=lambda loss: loss):
    scale(loss := model(BATCH).square().mean()).backward()
    return loss


def plain_step(model, optimizer):
    optimizer.zero_grad()
    backward(model)
    optimizer.step()


def train(folder, model, step, count=2, **options):
    with probe_tui.record(model, folder, **options) if folder else nullcontext() as recorder:
        for number in range(count):
            step(number)
            if recorder:
                recorder.step()


def rows(folder, step):
    found = {row.name: row for row in probe_tui.compare(folder, jobs=0).rows if row.step == step}
    assert not any(row.verdict == "unreadable" for row in found.values())
    return found


def values(folder, step):
    """The arrays and plain values of a step's update, by the names of their rows."""
    [source] = probe_tui.open_run(folder / f"step{step}").sources
    slots = [slot for block in source.read() for slot in block.slots if slot.category == "update"]
    assert {slot.name for slot in slots} <= rows(folder, step).keys()
    return {slot.name: slot.scalar if slot.array is None else slot.array.load() for slot in slots}


def test_settings_state_gradient_and_weights(tmp_path):
    model = net()
    groups = [{"params": model[0].parameters()}, {"params": model[1:].parameters(), "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, lr=0.1, betas=(0.8, 0.9), weight_decay=0.5)
    schedule, seen = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), []

    def step(_):
        plain_step(model, optimizer)
        schedule.step()
        weight = model[0].weight
        seen.append([it.detach().clone() for it in (weight, weight.grad, optimizer.state[weight]["exp_avg"])])

    train(tmp_path, model, step)
    first, second = values(tmp_path, 0), values(tmp_path, 1)
    settings = {
        "lr": 0.05,
        "betas.0": 0.8,
        "betas.1": 0.9,
        "weight_decay": 0.5,
        "decoupled_weight_decay": True,
    }
    assert {name: second[f"{WEIGHT}settings.{name}"] for name in settings} == settings
    assert (first[WEIGHT + "settings.lr"], first["Optimizer.3.bias.update.0.settings.weight_decay"]) == (
        0.1,
        0,
    )
    assert not any(".state." in name or "foreach" in name for name in first)
    expected = {
        "before": seen[0][0],
        "after": seen[1][0],
        "gradient": seen[1][1],
        "state.exp_avg": seen[0][2],
    }
    for name, tensor in (expected | {"state.step": 1}).items():
        np.testing.assert_array_equal(second[WEIGHT + name], tensor)
    assert second["Optimizer.step.0.algorithm"] == "AdamW"


def test_a_frozen_weight_and_a_module_that_is_not_chosen_have_no_update(tmp_path):
    model = net()
    model[0].bias.requires_grad = False
    optimizer = torch.optim.SGD(model.parameters(), lr=torch.tensor(0.5))
    train(tmp_path, model, lambda _: plain_step(model, optimizer), modules="0")
    found = values(tmp_path, 0)
    assert [name for name in found if name.endswith(".after")] == [WEIGHT + "after"]
    assert found[WEIGHT + "settings.lr"] == 0.5


@pytest.mark.parametrize(("zero", "expected"), [("to None", True), ("in place", True), ("never", False)])
def test_whether_the_gradients_were_zeroed(zero, expected, tmp_path):
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step(_):
        if zero != "never":
            optimizer.zero_grad(set_to_none=zero == "to None")
        backward(model), backward(model)
        optimizer.step()

    train(tmp_path, model, step, 3, steps=[0, 2])
    assert "Optimizer.step.0.zeroed" not in values(tmp_path, 0)
    assert values(tmp_path, 2)["Optimizer.step.0.zeroed"] is expected


def test_two_optimizers_that_take_turns_are_each_zeroed(tmp_path):
    model = net()
    turns = [torch.optim.SGD(model[:2].parameters(), lr=0.01), torch.optim.Adam(model[2:].parameters())]
    train(tmp_path, model, lambda _: [plain_step(model, optimizer) for optimizer in turns])
    found = values(tmp_path, 1)
    steps = [(found[f"Optimizer.step.{n}.algorithm"], found[f"Optimizer.step.{n}.zeroed"]) for n in (0, 1)]
    assert steps == [("SGD", True), ("Adam", True)]
    assert {WEIGHT + "settings.momentum", "Optimizer.3.weight.update.0.state.exp_avg"} <= found.keys()


@pytest.mark.skipif(not hasattr(nn.utils, "clip_grads_with_norm_"), reason="needs torch 2.6")
def test_clipping(tmp_path):
    model, norms = net(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step(_):
        backward(model)
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.01))
        optimizer.step()

    train(tmp_path, model, step, 1)
    found = values(tmp_path, 0)
    assert (found["Gradients.clip.0.max_norm"], found["Gradients.clip.0.total_norm"]) == (
        0.01,
        norms[0].item(),
    )
    gradients = [value.ravel() for name, value in found.items() if name.endswith(".gradient")]
    assert np.linalg.norm(np.concatenate(gradients)) == pytest.approx(0.01, rel=1e-4)


def scaled_training(folder, fused, **options):
    """Its second step overflows."""
    model, scaler = net(), torch.amp.GradScaler("cpu", init_scale=1024)
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)

    def step(number):
        optimizer.zero_grad()
        backward(model, lambda loss: scaler.scale(loss * (1e38 if number == 1 else 1)))
        if number == 2:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()

    train(folder, model, step, 3, **options)
    state = [tensor for entry in optimizer.state.values() for tensor in entry.values()]
    return [*model.state_dict().values(), *state, torch.get_rng_state()]


@pytest.mark.parametrize("fused", [False, True])
def test_the_loss_scale_and_a_skipped_step(fused, tmp_path):
    scaled_training(tmp_path, fused)
    steps = [values(tmp_path, step) for step in range(3)]
    assert [step["Loss.scale.0.scale"] for step in steps] == [1024, 1024, 512]
    assert steps[1] == {"Loss.scale.0.scale": 1024, "Loss.scale.0.skipped": True}
    assert "Loss.scale.0.skipped" not in steps[0] | steps[2]
    made = rows(tmp_path, 0)["Module.0.Linear.parameters_grad.0.weight"].load()[0]
    np.testing.assert_array_equal(steps[0][WEIGHT + "gradient"], made / 1024)
    np.testing.assert_array_equal(steps[2][WEIGHT + "before"], steps[0][WEIGHT + "after"])
    assert steps[2]["Optimizer.step.0.zeroed"] is True


@pytest.mark.parametrize("options", [{}, {"ops": True}, {"statistics_only": True}], ids=str)
@pytest.mark.parametrize("fused", [False, True])
def test_no_bit_of_the_run_changes(fused, options, tmp_path):
    expected, recorded = scaled_training(None, fused), scaled_training(tmp_path, fused, **options)
    assert all(torch.equal(*pair) for pair in zip(expected, recorded, strict=True))


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize("algorithm", [torch.optim.Adam, torch.optim.LBFGS])
def test_a_closure_makes_the_gradient(algorithm, by_name, tmp_path):
    model, gradients, losses = net(), [], []
    optimizer = algorithm(model.parameters())

    def closure():
        optimizer.zero_grad()
        losses.append(backward(model))
        gradients.append(model[0].weight.grad.clone())
        return losses[-1]

    def step(_):
        assert (optimizer.step(closure=closure) if by_name else optimizer.step(closure)) is losses[0]

    train(tmp_path, model, step, 1)
    found = values(tmp_path, 0)
    np.testing.assert_array_equal(found[WEIGHT + "gradient"], gradients[0])
    np.testing.assert_array_equal(found[WEIGHT + "before"], net()[0].weight.detach())
    np.testing.assert_array_equal(found[WEIGHT + "after"], model[0].weight.detach())


class Halving(torch.optim.Optimizer):
    def __init__(self, inner):
        super().__init__(inner.param_groups, inner.defaults)
        self.inner = inner

    def step(self):
        self.inner.step()
        self.param_groups[0]["params"][0].data /= 2


def test_an_optimizer_inside_another_is_one_update(tmp_path):
    model = net()
    optimizer = Halving(torch.optim.SGD(model.parameters(), lr=0.1))
    train(tmp_path, model, lambda _: plain_step(model, optimizer), 1)
    found = values(tmp_path, 0)
    assert [value for name, value in found.items() if name.endswith(".algorithm")] == ["Halving"]
    np.testing.assert_array_equal(found[WEIGHT + "after"], model[0].weight.detach())


def test_a_step_that_raised_does_not_hide_the_next(tmp_path):
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(_):
        with pytest.raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        plain_step(model, optimizer)

    train(tmp_path, model, step, 1)
    assert WEIGHT + "after" in values(tmp_path, 0)


def test_buffers_as_the_step_leaves_them(tmp_path):
    model = net()
    model[0].register_buffer("cache", torch.ones(2), persistent=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    train(tmp_path, model, lambda _: plain_step(model, optimizer))
    buffers = {name: value for name, value in values(tmp_path, 1).items() if name.startswith("Buffers")}
    assert list(buffers) == [f"Buffers.1.{name}" for name, _ in model[1].named_buffers()]
    np.testing.assert_array_equal(buffers["Buffers.1.running_mean"], model[1].running_mean)


def test_statistics_only(tmp_path):
    model = net()
    optimizer = torch.optim.Adam(model.parameters())
    train(tmp_path, model, lambda _: plain_step(model, optimizer), statistics_only=True)
    found = rows(tmp_path, 1)
    for name, tensor in (("after", model[0].weight.detach()), ("gradient", model[0].weight.grad)):
        assert (found[WEIGHT + name].golden_min, found[WEIGHT + name].golden_max) == tensor.aminmax()
    assert values(tmp_path, 1)[WEIGHT + "state.exp_avg_sq"] is None


def test_a_resumed_run_goes_on_in_the_same_folder(tmp_path):
    model = net()
    optimizer = torch.optim.Adam(model.parameters())

    def resume(count, **options):
        train(tmp_path, model, lambda _: plain_step(model, optimizer), count, **options)
        return sorted(path.name for path in tmp_path.iterdir())

    resume(2)
    assert resume(3, start_step=2, steps=[2, 4]) == ["step0", "step1", "step2", "step4"]
    np.testing.assert_array_equal(
        values(tmp_path, 2)[WEIGHT + "before"], values(tmp_path, 1)[WEIGHT + "after"]
    )
    with pytest.raises(probe_tui.ProbeError, match="holds a recording"):
        resume(1, start_step=2)
    assert resume(1, start_step=2, overwrite=True) == ["step0", "step1", "step2"]
    with pytest.raises(probe_tui.ProbeError, match="start_step must be"):
        resume(1, start_step=-1)


def test_an_update_alone_is_a_step(tmp_path):
    model = net()
    backward(model)
    train(tmp_path, model, lambda _: torch.optim.SGD(model.parameters(), lr=0.1).step(), 1)
    assert WEIGHT + "after" in values(tmp_path, 0)
    assert probe_tui.compare(tmp_path, tmp_path, jobs=0).passed


def test_torch_is_left_as_it_was(tmp_path):
    import torch._dynamo

    def patched():
        return [
            *map(dict, map(vars, (torch.amp.GradScaler, nn.utils, nn.utils.clip_grad))),
            dict(optimizers._global_optimizer_pre_hooks),
            dict(optimizers._global_optimizer_post_hooks),
            getattr(torch._dynamo.eval_frame, "_maybe_set_eval_frame", None),
            list(sys.meta_path),
        ]

    before = patched()
    with pytest.raises(ZeroDivisionError), probe_tui.record(net(), tmp_path / "outer"):
        train(tmp_path / "inner", net(), lambda _: patched() == before or 1 / 0)
    assert patched() == before


SHARDED = """
import sys, torch, probe_tui
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

folder, rank = sys.argv[1], int(sys.argv[2])
torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
model = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))
for module in (model[0], model):
    fully_shard(module, mesh=init_device_mesh("cpu", (2,)))
optimizer = torch.optim.AdamW(model.parameters())
with probe_tui.record(model, f"{folder}/run", steps=1) as recorder:
    for _ in range(2):
        optimizer.zero_grad()
        model(torch.randn(4, 3)).sum().backward()
        optimizer.step()
        recorder.step()
torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(not hasattr(nn.utils, "clip_grads_with_norm_"), reason="needs torch 2.6")
def test_shards_keep_their_placement_and_modules_their_names(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen([sys.executable, "-c", SHARDED, tmp_path, rank], env=environment) for rank in "01"
    ]
    try:
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for source, length in zip(probe_tui.open_run(tmp_path / "run").sources, (3, 2), strict=True):
        slots = {slot.name: slot for block in source.read() for slot in block.slots}
        for name in ("before", "gradient", "state.exp_avg", "after"):
            slot = slots[WEIGHT + name]
            assert (slot.placement, slot.mesh, slot.shape) == ("Shard(0)", (2,), (length, 3))
        assert slots["Module.0.Linear.forward.0.output.0"].placement == ""
        assert slots["Module.0.Linear.parameters_grad.0.weight"].shape == (5, 3)
        assert slots["Optimizer.step.0.zeroed"].scalar is True
