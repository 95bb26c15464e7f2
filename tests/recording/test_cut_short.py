"""The step that an exception ends is the one that matters."""

import pytest
from builders import failing

import probe_tui

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from probe_tui.recording.step_file import StepFile  # noqa: E402


class Logarithm(nn.Module):
    def forward(self, values):
        return values.log()


class Guard(nn.Module):
    def forward(self, values):
        if not values.isfinite().all():
            raise FloatingPointError
        return values


def train(folder, inputs, *layers, **options):
    model = nn.Sequential(*layers)
    with probe_tui.record(model, folder, **options) as recorder:
        for value in inputs:
            loss = model(torch.full((3,), value)).sum()
            assert loss.isfinite(), "the loss"
            recorder.step()


@pytest.mark.parametrize("options", [{}, {"ops": True}, {"statistics_only": True}])
def test_the_step_with_the_nan_is_kept_and_marked(tmp_path, options):
    with pytest.raises(AssertionError, match="the loss"):
        train(tmp_path, [2.0, -2.0], nn.Identity(), Logarithm(), **options)
    comparison = probe_tui.compare(tmp_path, jobs=0)
    suspect = comparison.suspects[0]
    assert (suspect.step, suspect.module, suspect.verdict) == (1, "1", "nonfinite")
    assert "step 1 was cut short by AssertionError" in comparison.as_dict()["notices"]


@pytest.mark.parametrize("replay", [False, True])
def test_the_call_that_raised_keeps_its_inputs(tmp_path, replay):
    with pytest.raises(FloatingPointError):
        train(tmp_path, [1.0, torch.nan], Guard(), Logarithm(), ops=True)
    comparison = probe_tui.compare(tmp_path, jobs=0, replay=replay)
    if replay:
        assert comparison.passed and "step 1 was cut short" in comparison.as_dict()["summary"]
    else:
        assert {"Module.0.Guard.forward.0.input.0", "Module.Sequential.forward.0.input.0"} <= {
            *failing(comparison)
        }


def test_a_pass_says_so_in_its_first_line(tmp_path):
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    with pytest.raises(KeyboardInterrupt), probe_tui.record(model, tmp_path):
        # Recomputation ends in an exception of its own, which cuts nothing short.
        checkpoint(model, torch.ones(3), use_reentrant=False).sum().backward()
        raise KeyboardInterrupt
    comparison = probe_tui.compare(tmp_path, jobs=0)
    assert comparison.as_dict()["summary"].endswith("; step 0 was cut short by KeyboardInterrupt")
    assert not comparison.filter("forward.1")


def test_a_failure_to_write_it_hides_no_error(tmp_path, monkeypatch):
    monkeypatch.setattr(StepFile, "finish", lambda *_: 1 / 0)
    with pytest.raises(AssertionError, match="the loss"):
        train(tmp_path, [-2.0], Logarithm())
