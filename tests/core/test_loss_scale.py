import numpy as np
import pytest
from builders import backward, compare_arrays, compare_traces, failing, forward, tensor
from paddle_logs import REAL, compare_logs, notices, step

from probe_tui import compare


def test_the_scale_is_detected_step_by_step(tmp_path):
    scales = (65536, 2, 1000)
    comparison = compare_logs(tmp_path, step() * 3, "".join(step(s, unscale=s) for s in scales))
    assert comparison.passed
    assert all(f"loss scale {scale}, detected" in notices(comparison) for scale in scales)


def test_the_scale_of_a_step_whose_gradients_overflowed():
    case = REAL / "static_amp_grad_overflow"
    comparison = compare(case / "golden", case / "test", ranks=1, steps=1, jobs=0)
    assert {row.verdict for row in comparison.filter("op:square_grad")} == {"close"}


@pytest.mark.parametrize(
    "test",
    [
        step(gain=2),
        step(gain=1024),
        step(8),  # multiplied, and never unscaled
        step(1024, gain=2),
        step(1024, unscale=1024, gain=8),
        step(2048, unscale=1024),
    ],
)
def test_wrong_gradients_are_not_taken_for_a_scale(tmp_path, test):
    assert "matmul_grad.0" in failing(compare_logs(tmp_path, step(), test))


def test_an_unexplained_factor_is_pointed_out_and_can_be_given(tmp_path):
    assert "give --loss-scale 64" in notices(compare_logs(tmp_path, step(), step(gain=64)))
    assert compare_logs(tmp_path, step(), step(gain=64), loss_scale=64).passed


def test_a_given_scale_overrules_the_trace(tmp_path):
    assert not compare_logs(tmp_path, step(), step(512, unscale=512), loss_scale=1024).passed


@pytest.mark.parametrize(("golden", "test"), [(1024, 256), (1024, 1024), (1024, 1)])
def test_golden_may_be_scaled_too(tmp_path, golden, test):
    logs = (step(s, update=False) + step(s, unscale=s if s > 1 else None) for s in (golden, test))
    assert compare_logs(tmp_path, *logs).passed


def _number(value):
    return tensor(value) | {"shape": []}


def _msprobe_step(scale, gain=1):
    data = {"Torch.abs.0.forward": forward(), "Torch.sum.0.forward": forward(output=_number(3.0))}
    if scale != 1:
        data["Tensor.__mul__.0.forward"] = forward(_number(3.0), _number(scale), output=_number(3.0 * scale))
        data["Tensor.__mul__.0.backward"] = backward(_number(1.0), _number(scale))
    gradient = tensor([scale * gain, -scale * gain])
    data["Torch.sum.0.backward"] = backward(_number(scale), gradient)
    return data | {"Torch.abs.0.backward": backward(gradient, gradient)}


def test_a_trace_with_inputs_and_no_unscaling_call(tmp_path):
    assert compare_traces(tmp_path, _msprobe_step(1), _msprobe_step(4096)).passed
    assert not compare_traces(tmp_path, _msprobe_step(1), _msprobe_step(4096, gain=2)).passed


def test_plain_files_take_a_given_scale_by_their_names(tmp_path):
    golden = dict.fromkeys(("w", "w.grad", "grads/b", "upgrade"), np.arange(4.0))
    test = {name: values * 128 for name, values in golden.items()}
    assert set(failing(compare_arrays(tmp_path, golden, test, loss_scale=128))) == {"w", "upgrade"}
