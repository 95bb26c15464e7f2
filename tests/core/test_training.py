"""Whole training runs: healthy ones pass, and a fault of the update is named at its step."""

from dataclasses import replace

import pytest
from builders import by_name, failing

import probe_tui

torch = pytest.importorskip("torch")

from training_runs import Run, Sign, SignWithoutDecay, SlowAdamW, Wrapped  # noqa: E402

FP32, BF16 = Run(reordered=True), Run(autocast=torch.bfloat16)
FP16 = Run(autocast=torch.float16, loss_scale=256)
SGD = {"optimizer": torch.optim.SGD, "settings": {"lr": 0.1, "momentum": 0.9}}
SHARED = ("batch_norm", "max_norm", "hides_optimizer", "statistics_only", "ops")
EVIDENCE = {
    "values": {},
    "statistics": {"statistics_only": True},
    "no optimizer": {"hides_optimizer": True, "max_norm": None},
    "neither": {"statistics_only": True, "hides_optimizer": True, "max_norm": None},
}


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    folders = {}

    def recorded(run):
        if repr(run) not in folders:
            folders[repr(run)] = run.record(tmp_path_factory.mktemp("run"))
        return folders[repr(run)]

    def compare(test, steps=None, **golden):
        golden = Run(**{name: getattr(test, name) for name in SHARED} | golden)
        return probe_tui.compare(recorded(golden), recorded(test), jobs=0, steps=steps)

    return compare


def summary(comparison):
    return comparison.as_dict()["summary"]


def top(comparison):
    suspect = comparison.as_dict()["suspects"][0]
    assert not comparison.passed
    return suspect["step"], suspect["reason"]


HEALTHY = {
    "another order": FP32,
    "bf16": BF16,
    "a loss scale that grows": FP16,
    "a bias whose gradient is noise": replace(FP32, batch_norm=True),
    "that in bf16": replace(BF16, batch_norm=True),
    "master weights": Run(masters=True),
    "micro-batches": Run(micro_batches=2),
    "ranks": Run(ranks=2),
    "both": Run(ranks=2, micro_batches=2),
}


@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_passes(compare, name, evidence):
    comparison = compare(replace(HEALTHY[name], **EVIDENCE[evidence]))
    assert failing(comparison) == {}
    assert comparison.counts["close"] > 20


@pytest.mark.parametrize("name", ["another order", "that in bf16", "a loss scale that grows"])
def test_a_late_window_of_a_healthy_run_passes(compare, name):
    assert failing(compare(HEALTHY[name], steps="2-3")) == {}


@pytest.mark.parametrize("way", [{"fused": True}, {"foreach": True}], ids=str)
def test_another_kernel_of_the_optimizer_passes(compare, way):
    assert failing(compare(replace(FP32, settings=way))) == {}


def test_an_optimizer_that_cannot_be_replayed_is_held_against_golden(compare):
    other = {"optimizer": torch.optim.RMSprop}
    comparison = compare(replace(BF16, **other), **other)
    assert failing(comparison) == {}
    assert by_name(comparison)["Optimizer.fc.weight.update.0.after"].verdict == "close"


def test_samples_that_were_dealt_out_in_turn_are_put_back_in_order(compare):
    comparison = compare(Run(ranks=2, in_turn=True))
    assert failing(comparison) == {}
    assert "in golden's order" in by_name(comparison)["Module.fc.Linear.forward.0.output.0"].note


def test_a_tied_weight_under_autocast_is_summed_in_16_bits(compare):
    assert failing(compare(replace(BF16, ranks=2), autocast=torch.bfloat16)) == {}


def test_drift_is_called_that(compare):
    comparison = compare(replace(FP32, batch_norm=True))
    assert "healthy drift leaves the weights" in summary(comparison)
    bias = comparison.filter("step:3 fc.Linear.forward.0.parameters.bias")[0]
    assert bias.rel_l2 > 1e-3 and bias.note.startswith("healthy drift")


FAULTS = [
    ("learning rate", 1, "learning rate 0.02 against 0.01 at step 1"),
    ("decay", 0, "weight decay on biases and norm weights (0.1 against 0)"),
    ("not clipped", 2, "Gradients not clipped"),
    ("not zeroed", 1, "Gradients not zeroed"),
    ("state lost", 2, "State lost at step 2"),
    ("skipped", 2, "The test run skips this step"),
    ("left out", 0, "fc.weight not updated in the test run: it has a gradient, but is left out"),
]


@pytest.mark.parametrize("healthy", ["a bias whose gradient is noise", "master weights", "both"])
@pytest.mark.parametrize(("fault", "start", "words"), FAULTS)
def test_a_fault_of_the_update_is_named(compare, healthy, fault, start, words):
    step, reason = top(compare(replace(HEALTHY[healthy], fault=fault, start=start)))
    assert step == start and words in reason


@pytest.mark.parametrize("evidence", ["values", "statistics"])
@pytest.mark.parametrize(
    ("run", "words"),
    [
        (Run(ranks=2, fault="not reduced", start=1), "Gradients not reduced across ranks"),
        (Run(ranks=2, fault="summed", start=1, max_norm=None), "summed across the 2 ranks"),
        (Run(micro_batches=2, fault="undivided", start=1), "Loss not divided by the 2 micro-batches"),
        (replace(FP16, fault="clipped first", start=1), "Gradients clipped before unscaling"),
    ],
)
def test_a_fault_on_top_of_an_equivalent_run_is_the_top_suspect(compare, run, words, evidence):
    step, reason = top(compare(replace(run, **EVIDENCE[evidence])))
    assert step == 1 and words in reason


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"settings": {"eps": 1e-6}}, "eps 1e-6 against 1e-8"),
        ({"settings": {"betas": (0.9, 0.95)}}, "beta2 0.95 against 0.999"),
        ({"optimizer": torch.optim.Adam}, "Adam in place of AdamW"),
        ({"optimizer": torch.optim.RMSprop}, "RMSprop in place of AdamW"),
        ({"max_norm": 0.25}, "Gradients clipped to 0.25 against 0.5"),
        ({"optimizer": SlowAdamW}, "(it is 0.98 times golden's), although its settings, state and gradient"),
    ],
)
def test_another_optimizer_is_named_in_bf16(compare, change, words):
    step, reason = top(compare(replace(BF16, **change), max_norm=0.5))
    assert step == 0 and words in reason


def test_a_state_that_is_kept_elsewhere_is_not_lost(compare):
    assert failing(compare(replace(FP32, optimizer=Wrapped))) == {}
    assert failing(compare(FP32, optimizer=Wrapped)) == {}


def test_an_unknown_optimizer_that_forgets_its_decay(compare):
    step, reason = top(compare(replace(FP32, optimizer=SignWithoutDecay), optimizer=Sign))
    assert step == 0 and "less weight decay" in reason


@pytest.mark.parametrize("in_turn", [False, True])
def test_two_ranks_against_two_micro_batches(compare, in_turn):
    assert failing(compare(Run(ranks=2, in_turn=in_turn), micro_batches=2)) == {}
    faulty = Run(ranks=2, in_turn=in_turn, fault="not reduced", start=1)
    assert "not reduced across ranks" in top(compare(faulty, micro_batches=2))[1]


def test_with_single_ops(compare):
    assert failing(compare(Run(ops=True, micro_batches=2))) == {}
    comparison = compare(replace(BF16, ops=True, fault="learning rate", start=1))
    assert summary(comparison).startswith("Starts at the optimizer: learning rate 0.02 against 0.01 (step 1")


def test_a_weight_that_is_used_again_after_its_update(tmp_path):
    def record(name, lr, autocast):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.BatchNorm1d(32))
        optimizer, (batch, target) = torch.optim.Adam(model.parameters(), lr), torch.randn(2, 16, 32)
        with (
            probe_tui.record(model, tmp_path / name),
            torch.autocast("cpu", enabled=autocast, cache_enabled=False),
        ):
            (model(batch) * target).sum().backward()
            optimizer.step()
            model(batch)
        return tmp_path / name

    golden = record("golden", 0.01, False)
    assert failing(probe_tui.compare(golden, record("healthy", 0.01, True), jobs=0)) == {}
    assert "learning rate" in top(probe_tui.compare(golden, record("faulty", 0.02, True), jobs=0))[1]


def test_replicas_count_each_weight_once_and_name_the_furthest(tmp_path):
    assert "agree in 6 weights" in summary(
        probe_tui.compare(Run(ranks=2).record(tmp_path / "a"), replicas=True, jobs=0)
    )
    faulty = probe_tui.compare(
        Run(ranks=2, fault="not reduced").record(tmp_path / "b"), replicas=True, jobs=0
    )
    errors = [row.error for row in faulty.suspects if row.step == 1]
    assert len(errors) > 2 and errors == sorted(errors, reverse=True)


def test_without_the_optimizer_an_undivided_loss_is_named(compare):
    run = Run(micro_batches=2, fault="undivided", **EVIDENCE["no optimizer"])
    assert "Loss not divided by the 2 micro-batches" in top(compare(run))[1]


def test_momentum_that_is_lost(compare):
    assert failing(compare(replace(BF16, **SGD), **SGD)) == {}
    assert top(compare(replace(BF16, fault="state lost", start=2, **SGD), **SGD))[0] == 2


@pytest.mark.parametrize("evidence", ["no optimizer", "neither"])
@pytest.mark.parametrize("healthy", ["a bias whose gradient is noise", "bf16"])
def test_without_the_optimizer_a_wrong_rate_shows_in_the_next_weights(compare, healthy, evidence):
    step, reason = top(
        compare(replace(HEALTHY[healthy], fault="learning rate", start=1, **EVIDENCE[evidence]))
    )
    assert step == 2 and "at step 1 is wrong" in reason and "the learning rate may differ" in reason


@pytest.mark.parametrize(
    ("fault", "words"), [("decay", "more weight decay on"), ("left out", "(it is not updated)")]
)
def test_without_the_optimizer_the_weights_tell_the_kind(compare, fault, words):
    step, reason = top(compare(replace(FP32, fault=fault, **EVIDENCE["no optimizer"])))
    assert step == 1 and words in reason


def test_a_run_with_the_optimizer_compares_with_one_without(compare):
    comparison = compare(BF16, hides_optimizer=True)
    assert failing(comparison) == {} and "the golden dump holds no updates" in summary(comparison)
    assert not compare(replace(BF16, fault="learning rate", start=1), hides_optimizer=True).passed


@pytest.mark.parametrize("evidence", ["values", "no optimizer"])
def test_drift_does_not_outrank_a_later_fault(compare, evidence):
    comparison = compare(replace(FP32, batch_norm=True, fault="forward", start=3, **EVIDENCE[evidence]))
    assert top(comparison)[0] == 3 and comparison.suspects[0].module == "head"


@pytest.mark.parametrize(
    ("autocast", "scale", "passes"),
    [(torch.float16, 128, True), (torch.float16, 64, False), (torch.float16, 200, False), (None, 128, False)],
)
def test_an_unseen_loss_scale_is_a_large_power_of_two_in_fp16(compare, autocast, scale, passes):
    comparison = compare(Run(autocast=autocast, loss_scale=scale, scales_by_hand=True))
    assert comparison.passed == passes == ("loss scale 128 assumed" in summary(comparison))


def test_a_resumed_run_is_compared_from_its_first_step(compare):
    comparison = compare(replace(FP32, first_step=2))
    assert comparison.passed and set(comparison.rows.column("step")) == {2, 3}
    assert "the test run resumes at step 2" in summary(comparison)
    assert top(compare(replace(FP32, first_step=2, fault="state lost", start=2))) == top(
        compare(replace(FP32, fault="state lost", start=2))
    )


def test_a_weight_that_one_run_freezes_fails(tmp_path):
    for name in ("golden", "test"):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 4))
        model[0].bias.requires_grad = name == "golden"
        with probe_tui.record(model, tmp_path / name):
            model(torch.ones(2, 4)).sum().backward()
    comparison = probe_tui.compare(tmp_path / "golden", tmp_path / "test", jobs=0)
    assert failing(comparison) == {"Module.0.Linear.parameters_grad.0.bias": "only_golden"}


class Experts(torch.nn.Module):
    """Token 0 is a near-tie, which `nudge` decides. With `shift`, every token goes to another expert."""

    def __init__(self, nudge, shift=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.gate = torch.nn.Linear(32, 2, bias=False)
        self.experts = torch.nn.ModuleList(torch.nn.Linear(32, 32) for _ in range(2))
        self.tokens = torch.randn(32, 32)
        apart = (self.gate.weight[0] - self.gate.weight[1]).detach()
        self.tokens[0] += (nudge - self.tokens[0] @ apart) * apart / apart.square().sum()
        self.gate.weight.data *= 1 - shift

    def forward(self, tokens):
        choice, result = self.gate(tokens).argmax(-1), torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            result[choice == number] = expert(tokens[choice == number])
        return result


@pytest.mark.parametrize("statistics_only", [False, True])
def test_a_token_that_a_near_tie_moves_is_set_aside(tmp_path, statistics_only):
    def record(name, model):
        dtype = torch.float32 if name == "golden" else torch.float16
        with probe_tui.record(model.to(dtype), tmp_path / name, statistics_only=statistics_only):
            model(model.tokens.to(dtype)).square().mean().backward()
        return tmp_path / name

    golden = record("golden", Experts(2e-3))
    comparison = probe_tui.compare(golden, record("tie", Experts(-2e-3)), jobs=0)
    assert failing(comparison) == {} and "1 token set aside" in summary(comparison)
    assert not probe_tui.compare(golden, record("wrong", Experts(2e-3, shift=2)), jobs=0).passed
