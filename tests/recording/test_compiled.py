"""Under `torch.compile`, what can be seen is recorded, and the graphs stay as they are."""

from contextlib import nullcontext

import pytest
from builders import by_name, failing

import probe_tui

torch = pytest.importorskip("torch", minversion="2.7")

from torch import nn  # noqa: E402
from torch._dynamo.backends.debugging import aot_eager  # noqa: E402

UNSEEN = "the inside of compiled code was not seen in the test"


class Block(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.fc, self.norm, self.gain = nn.Linear(16, 16), nn.LayerNorm(16), gain

    def forward(self, values):
        return values + self.gain * self.norm(self.fc(values)).tanh()


class Net(nn.Module):
    """With a shared weight that its second owner uses first, one used directly, and one never used."""

    def __init__(self, gain=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Linear(16, 20, bias=False)
        self.embed, self.places, self.spare = nn.Embedding(20, 16), nn.Embedding(6, 16), nn.Linear(3, 3)
        self.blocks = nn.Sequential(Block(1.0), Block(gain))
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens) + self.places.weight))


class Run:
    """Compiles one of its parts, and keeps the graphs that Dynamo makes."""

    def __init__(self, way=None, model=None, lr=0.1):
        torch._dynamo.reset()
        self.graphs, self.model = [], model or Net()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=lr, momentum=0.9)
        self.update = self.optimizer.step
        whole = {"backend": self.backend, "fullgraph": True}
        if way == "model":
            self.model = torch.compile(self.model, **whole)
        elif way == "in place":
            self.model.compile(**whole)
        elif way == "forward":
            self.model.forward = torch.compile(self.model.forward, **whole)
        elif way == "blocks":
            self.model.blocks[0].compile(**whole)
            self.model.blocks[1] = torch.compile(self.model.blocks[1], **whole)
        elif way == "optimizer":
            self.update = torch.compile(self.update, backend=self.backend)
        elif way == "train step":
            self.step = torch.compile(self.step, backend=self.backend)

    def backend(self, graph, inputs):
        self.graphs.append(graph.code)
        return aot_eager(graph, inputs)

    def step(self, tokens):
        self.optimizer.zero_grad()
        self.model(tokens).square().mean().backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.update()

    def train(self, folder=None, steps=1, **options):
        with probe_tui.record(self.model, folder, **options) if folder else nullcontext() as recorder:
            for step in range(steps):
                self.step((torch.arange(12).view(2, 6) + step) % 20)
                if recorder:
                    recorder.step()
        return folder


WAYS = ["model", "in place", "forward", "blocks", "optimizer", "train step"]


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    return Run().train(tmp_path_factory.mktemp("eager"))


@pytest.mark.parametrize("way", WAYS)
def test_the_graphs_and_the_weights_stay_the_same(way, tmp_path):
    plain = Run(way)
    plain.train(steps=3)
    recorded = Run(way)
    recorded.train(tmp_path / "first", steps=2, ops=True)
    with torch._dynamo.config.patch(error_on_recompile=way not in ("optimizer", "train step")):
        recorded.step((torch.arange(12).view(2, 6) + 2) % 20)
        assert all(map(torch.equal, plain.model.parameters(), recorded.model.parameters()))
        recorded.train(tmp_path / "second", ops=True)
    assert recorded.graphs == plain.graphs != []


@pytest.mark.parametrize("way", WAYS)
def test_a_healthy_compiled_run_passes_and_says_what_was_not_seen(way, eager, tmp_path):
    comparison = probe_tui.compare(eager, Run(way).train(tmp_path), jobs=0)
    assert failing(comparison) == {}
    assert comparison.passed and UNSEEN in comparison.report().partition("\n")[0]
    names = [
        "Module.blocks.1.fc.Linear.parameters_grad.0.weight",
        "Module.embed.Embedding.parameters_grad.0.weight",
        "Module.Net.parameters_grad.0.places.weight",
        "Module.blocks.0.fc.Linear.forward.0.parameters.weight",
        "Optimizer.blocks.1.fc.weight.update.0.after",
        *["Module.Net.forward.0.output.0"] * (way != "train step"),
        *["Module.blocks.1.Block.backward.0.output.0"] * (way == "blocks"),
    ]
    rows = by_name(comparison)
    assert [name for name in names if rows[name].verdict not in ("identical", "close")] == []
    assert probe_tui.compare(tmp_path, eager, jobs=0).passed


@pytest.mark.parametrize(
    ("way", "place"),
    [("model", "Module.Net.forward.0"), ("blocks", "blocks.1.Block"), ("train step", "_grad")],
)
def test_a_fault_inside_compiled_code_fails(way, place, eager, tmp_path):
    comparison = probe_tui.compare(eager, Run(way, Net(gain=1.1)).train(tmp_path), jobs=0)
    assert not comparison.passed and place in comparison.suspects[0].name


def test_a_wrong_weight_and_a_frozen_one_are_named(eager, tmp_path):
    wrong, frozen = Net(), Net()
    wrong.blocks[0].fc.bias.data += 0.5
    frozen.blocks[0].fc.bias.requires_grad = False
    comparison = probe_tui.compare(eager, Run("model", wrong).train(tmp_path / "wrong"), jobs=0)
    assert comparison.suspects[0].name == "Module.blocks.0.fc.Linear.forward.0.parameters.bias"
    comparison = probe_tui.compare(eager, Run("model", frozen).train(tmp_path / "frozen"), jobs=0)
    assert failing(comparison)["Module.blocks.0.fc.Linear.parameters_grad.0.bias"] == "only_golden"


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.used, self.unused = nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, values):
        return self.used(values), self.unused(values)


@pytest.mark.parametrize("statistics_only", [False, True])
def test_an_output_that_the_loss_ignores_is_no_fault(statistics_only, tmp_path):
    for name, model in (("eager", TwoHeads()), ("compiled", torch.compile(TwoHeads(), backend="aot_eager"))):
        with probe_tui.record(model, tmp_path / name, statistics_only=statistics_only):
            model(torch.ones(3, 4))[0].sum().backward()
    assert probe_tui.compare(tmp_path / "eager", tmp_path / "compiled", jobs=0).passed


def test_a_module_that_runs_eagerly_after_all_is_recorded_once(eager, tmp_path):
    run = Run("model")
    with torch.compiler.set_stance("force_eager"):
        comparison = probe_tui.compare(eager, run.train(tmp_path), jobs=0)
    assert {row.verdict for row in comparison.rows} == {"identical"}
