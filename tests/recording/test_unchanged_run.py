"""Recording must not change a single bit of the run, and must leave nothing behind."""

import copy
import pickle
from contextlib import nullcontext
from dataclasses import dataclass

import pytest

import probe_tui

torch = pytest.importorskip("torch", reason="recording needs the extra `torch`")

from recorded_models import tagger, train  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402


@dataclass
class Halves:
    left: torch.Tensor
    rest: dict


class Splitter(nn.Module):
    def forward(self, values, *, scale):
        return Halves(values.sin() * scale, {"right": (values.cos(), None), "same": values})


class Awkward(nn.Module):
    """In-place ops on outputs and views, a module called twice, and nested results."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.mix = nn.Linear(8, 8)
        self.relu = nn.ReLU(inplace=True)
        self.norm = nn.BatchNorm1d(6)
        self.split = Splitter()
        self.head = nn.LazyLinear(20)

    def forward(self, tokens):
        start = self.embed(tokens).mul_(2)
        values = self.relu(self.mix(start))
        values = self.norm(self.mix(values))
        values += start
        values[:, 0] = 0
        halves = self.split(values, scale=0.5)
        return self.head(halves.left + halves.rest["right"][0] + halves.rest["same"])


def awkward():
    torch.manual_seed(0)
    return Awkward()


def checkpointed(reentrant):
    model = tagger()

    def forward(values, src_key_padding_mask):
        for layer in model.encoder.layers:
            values = checkpoint(layer, values, use_reentrant=reentrant)
        return values

    model.encoder.forward = forward
    return model


def autocast():
    model = tagger()
    model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
    return model


MODELS = {
    "shared weights": tagger,
    "in place": awkward,
    "checkpoint": lambda: checkpointed(False),
    "reentrant checkpoint": lambda: checkpointed(True),
    "autocast": autocast,
}


@pytest.mark.parametrize("options", [{}, {"ops": True}, {"ops": True, "statistics_only": True}], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_losses_gradients_and_random_state_keep_their_bits(name, options, tmp_path):
    expected = train(MODELS[name]())
    model = MODELS[name]()
    with probe_tui.record(model, tmp_path, **options) as recorder:
        results = train(model, recorder)
    assert all(torch.equal(*pair) for pair in zip(expected, results, strict=True))
    for source in probe_tui.open_run(tmp_path).sources:
        rows = [row for block in source.read() for row in block.slots]
        assert {"forward", "backward", "parameters", "gradients", "update"} == {row.category for row in rows}
        assert not any(row.problem for row in rows)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_run_reads_like_a_plain_one(reentrant, tmp_path):
    for name, model in (("plain", tagger()), ("checkpointed", checkpointed(reentrant))):
        with probe_tui.record(model, tmp_path / name, modules="encoder.layers") as recorder:
            train(model, recorder, steps=1)
    comparison = probe_tui.compare(tmp_path / "plain", tmp_path / "checkpointed", jobs=0)
    assert comparison.passed
    tensors = [row for row in comparison.rows if ".kwargs." not in row.name]
    assert {row.verdict for row in tensors} == {"identical"}
    assert any(".1.linear1.Linear.backward.0.output" in row.name for row in tensors)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("ops", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_keeps_its_fused_kernels(ops, mode, tmp_path):
    model, tokens = tagger().eval(), torch.arange(12).view(2, 6)
    with mode():
        expected = model(tokens, tokens > 9)
        with probe_tui.record(model, tmp_path, ops=ops):
            assert torch.equal(model(tokens, tokens > 9), expected)


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_is_left_behind(fails, tmp_path):
    model, module_call = tagger(), nn.Module.__call__
    with (
        pytest.raises(IndexError) if fails else nullcontext(),
        probe_tui.record(model, tmp_path, ops=True) as recorder,
    ):
        train(model, recorder, steps=1)
        output = model(torch.tensor([[1, 2]]))
        recorder.save("large", torch.ones(1 << 18))
        model(torch.tensor([[99 if fails else 1]]))
    output.sum().backward()
    assert nn.Module.__call__ is module_call
    assert not torch.overrides.has_torch_function((output,))
    assert not any(weight._backward_hooks for weight in model.parameters())
    files = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file())
    assert files == ["step0/rank0.h5", "step1/rank0.h5"]


def test_a_recorded_model_can_be_copied_pickled_and_resized(tmp_path):
    model, values = nn.Linear(2, 2), torch.ones(2)
    with probe_tui.record(model, tmp_path):
        model(values)
        copy.deepcopy(model)(values)
        pickle.loads(pickle.dumps(model))(values)
        values.resize_(1000)
    [block] = probe_tui.open_run(tmp_path).sources[0].read()
    assert [call.name for call in block.calls] == ["Module.Linear.forward.0"]
