"""Models and loops that could slip a difference past the recorder, or trip it up."""

import pytest

import probe_tui

torch = pytest.importorskip("torch", reason="recording needs the extra `torch`")

from torch import nn  # noqa: E402


def compared(folder, make_model, run, **options):
    """`run` is given the model, the recorder, and whether this is the test run."""
    for is_test in (False, True):
        torch.manual_seed(0)
        model = make_model()
        with probe_tui.record(model, folder / str(is_test), **options) as recorder:
            run(model, recorder, is_test)
    return probe_tui.compare(folder / "False", folder / "True", jobs=0)


@pytest.mark.parametrize(("golden", "test"), [([5, 9], [5, 9, 7]), (1.5, None)])
def test_a_saved_number_that_one_run_lacks_fails(tmp_path, golden, test):
    def run(model, recorder, is_test):
        model(torch.ones(2))
        recorder.save("x", test if is_test else golden)

    assert not compared(tmp_path, nn.Identity, run).passed


class Positioned(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions, self.unused, self.fc = nn.Embedding(4, 8), nn.LazyLinear(2), nn.Linear(8, 8)

    def forward(self, values):
        return self.fc(values + self.positions.weight)


def test_a_weight_that_is_used_without_calling_its_module_has_a_gradient(tmp_path):
    def run(model, recorder, is_test):
        model.positions.weight.register_hook(lambda gradient: gradient * (1 + is_test))
        model(torch.randn(4, 8)).sum().backward()

    failing = compared(tmp_path, Positioned, run).filter("failing")
    assert failing.column("name") == ["Module.Positioned.parameters_grad.0.positions.weight"]


def test_a_module_that_is_called_later_keeps_its_own_gradient(tmp_path):
    def run(model, recorder, is_test):
        (model(torch.randn(4, 8)) + model.positions(torch.arange(4))).sum().backward()

    names = compared(tmp_path, Positioned, run).filter("category:gradients positions").column("name")
    assert names == ["Module.positions.Embedding.parameters_grad.0.weight"]


def test_an_output_of_an_unknown_type_is_unchecked(tmp_path):
    class Policy(nn.Module):
        def forward(self, logits):
            return torch.distributions.Categorical(logits=logits)

    output = compared(tmp_path, Policy, lambda model, *_: model(torch.ones(3))).rows[-1]
    assert (output.verdict, output.note) == ("unchecked", "only its type was recorded: Categorical")


@pytest.mark.parametrize(("spoilt", "passes"), [(1, True), (1.01, False)])
def test_autocast_counts_where_no_dtype_shows_it(tmp_path, spoilt, passes):
    class Residual(nn.Module):
        def forward(self, values):
            return values + values @ values

    def run(model, recorder, is_test):
        model[0].eps = 1 - 1 / spoilt if is_test else 0
        with torch.autocast("cpu", enabled=is_test):
            model(torch.randn(8, 8))

    assert compared(tmp_path, lambda: nn.Sequential(nn.LayerNorm(8), Residual()), run).passed == passes


def test_the_memory_under_a_new_weight_is_not_compared(tmp_path):
    def run(model, recorder, is_test):
        weight = torch.frombuffer(bytearray([is_test] * 64), dtype=torch.float32).view(4, 4)
        nn.init.kaiming_uniform_(weight)

    rows = compared(tmp_path, nn.Identity, run, ops=True).filter("Init.")
    assert not any(rows.column("failing"))
    assert "unchecked" in rows.column("verdict")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_and_batched_gradients_run_as_without_recording(tmp_path):
    values, plain = torch.randn(4, 8), nn.Linear(8, 2)
    model = nn.Sequential(torch.jit.script(nn.Linear(8, 8)), plain)

    def run():
        jacobian = torch.autograd.functional.jacobian(plain, values, vectorize=True)
        return model(values), jacobian, torch.jit.trace(plain, values)(values)

    expected = run()
    with probe_tui.record(model, tmp_path):
        found = run()
    assert all(map(torch.equal, found, expected))
