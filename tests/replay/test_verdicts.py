"""Healthy kernels pass, wrong ones fail, and what must not be run is not."""

import math

import pytest
from replay.calls import Dump, normal, torch

import probe_tui

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def record_everyday_calls(dump, dtype, spoil=lambda result: result):
    x, y, w = (
        normal(4, 8, 32, dtype=dtype),
        normal(4, 8, 32, dtype=dtype, seed=1),
        normal(16, 32, dtype=dtype),
    )
    image, kernel = normal(2, 3, 9, 9, dtype=dtype), normal(4, 3, 3, 3, dtype=dtype)
    future = torch.ones(8, 32, dtype=torch.bool).triu(1)
    calls = [
        ("Functional.linear", x, w, normal(16, dtype=dtype)),
        ("Functional.gelu", x),
        ("Functional.softmax", x.masked_fill(future, -math.inf), -1),
        ("Functional.layer_norm", x, [32]),
        ("Functional.scaled_dot_product_attention", x, y, y),
        ("Functional.cross_entropy", x[0], torch.arange(8)),
        ("Functional.conv2d", image, kernel, None, 2, 1),
        ("Functional.conv_transpose2d", image, kernel.transpose(0, 1)),
        ("Functional.avg_pool2d", image, 3),
        ("Functional.dropout", x, 0.1, False),
        ("Torch.einsum", "abc,dc->abd", x, w),
        ("Torch.cat", [x, y], 1),
        ("Tensor.__getitem__", x, (slice(1, None), 2)),
        ("Tensor.masked_fill", x, future, torch.finfo(dtype).min),
        ("Tensor.add_", x.clone(), y),
        ("Tensor.__rsub__", x, 1.0),
        ("Tensor.sum", x, -1),
        ("Tensor.to", x.float() / 3, dtype),
    ]
    if dtype == torch.float16 and torch.__version__ < "2.5":  # its CPU kernels lack the loss
        calls = [call for call in calls if call[0] != "Functional.cross_entropy"]
    for op, *args in calls:
        dump.call(op, *args, spoil=spoil)
    return len(calls)


@pytest.mark.parametrize("dtype", DTYPES)
def test_healthy_kernels_pass(tmp_path, dtype):
    count = record_everyday_calls(dump := Dump(tmp_path), dtype)
    rows = dump.replay().rows
    assert len(rows) == count
    assert [(row.name, row.note) for row in rows if row.verdict not in ("close", "identical")] == []


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_kernel_that_is_a_few_roundings_off_fails(tmp_path, dtype):
    factor = 1 - max(6 * torch.finfo(dtype).eps, 1e-3)
    record_everyday_calls(
        dump := Dump(tmp_path), dtype, lambda result: torch.where(result > -1e4, result * factor, result)
    )
    assert [row.name for row in dump.replay().rows if (row.verdict, row.cause) != ("differs", "source")] == []


def test_what_only_looks_wrong_passes(tmp_path):
    dump, x, w = Dump(tmp_path), normal(64, 64), normal(64, 64, seed=1)
    with torch.autocast("cpu", torch.bfloat16):
        dump.call("Functional.linear", x + 100, w - w.mean(1, keepdim=True))
    dump.call("Tensor.sum", x - x.mean())
    dump.call("Tensor.__add__", torch.full([4], -0.1).bfloat16(), 0.1)
    dump.call("Tensor.__mul__", x.half() * 1000, 1000)
    dump.call("Tensor.__mul__", x.half() / 1000, 1e-4)
    dump.call("Tensor.__eq__", torch.tensor([0.1]), 0.1)
    dump.call("Torch.div", torch.tensor([1.0]), 0.1, rounding_mode="trunc")
    dump.call("Tensor.__getitem__", x, [0, 1])
    dump.call("Tensor.__getitem__", x, (0, 1))
    if torch.__version__ >= "2.4":
        dump.call("Functional.rms_norm", x / 1000, [64])
    dump.call("Torch.nan_to_num", x / 0)
    dump.call("Torch.log", x)
    dump.call("Torch.topk", x, 3)
    assert [row.name for row in dump.replay().rows if row.verdict not in ("close", "identical")] == []


def test_an_index_may_differ_only_among_ties(tmp_path):
    dump, x = Dump(tmp_path), torch.tensor([[1.0, 5.0, 5.0], [7.0, 2.0, 3.0]])
    for indices in ([1, 0], [2, 0], [0, 0]):
        dump.call("Torch.argmax", x, dim=1, output=torch.tensor(indices))
    assert dump.replay().rows.column("verdict") == ["identical", "unchecked", "differs"]


def test_a_wrong_call_is_not_inherited_and_the_worst_comes_first(tmp_path):
    dump, x = Dump(tmp_path), normal(8, 8)
    dump.call("Torch.tanh", x, spoil=lambda result: result * 1.01)
    dump.call("Torch.exp", x.tanh() * 1.01)
    dump.call("Torch.sigmoid", x, spoil=lambda result: result * math.nan)
    comparison = dump.replay()
    assert comparison.rows.column("verdict") == ["differs", "close", "nonfinite"]
    assert [row.op for row in comparison.suspects] == ["Torch.sigmoid", "Torch.tanh"]
    result, dumped = comparison.rows[0].load()
    assert result == pytest.approx(x.double().tanh().numpy(), rel=1e-15)
    assert dumped == pytest.approx(1.01 * result)


def test_precision_and_tolerances_apply(tmp_path):
    dump = Dump(tmp_path)
    dump.call("Torch.mm", normal(8, 8), normal(8, 8), spoil=lambda result: result * 1.0005)
    assert not dump.replay().passed
    assert dump.replay(precision="tf32").passed
    assert dump.replay(rtol=1e-2).passed


def test_only_pure_calls_with_all_their_arguments_are_made(tmp_path):
    dump, x, target = Dump(tmp_path / "run"), normal(4, 4), tmp_path / "written"
    dump.call("Torch.tanh", x)
    reasons = {
        dump.call("Torch.save", x, str(target), output=x): "not among the pure operations",
        dump.call("Torch.serialization.os.mkdir", str(target), output=x): "not among the pure operations",
        dump.call("Tensor.__class__", x, output=x): "not among the pure operations",
        dump.call("Distributed.all_reduce", x, output=x): "collective",
        dump.call("Torch.randn_like", x): "random",
        dump.call("Functional.dropout", x, 0.5, True): "random",
        dump.call("Functional.scaled_dot_product_attention", x, x, x, dropout_p=0.5): "random",
        dump.call("Torch.sum", x, 0, False, {}, output=x[0]): "lacks a dtype",
        dump.call("Torch.mm", x, "text", output=x): "torch refuses",
        dump.call("Tensor.repeat", x, 10**6, 10**6, output=x): "elements",
        dump.call("Functional.pad", x, [10**6] * 4, output=x): "elements",
        dump.call("Torch.add", torch.zeros(10**5, 1), torch.zeros(10**5), output=x): "elements",
    }
    comparison = dump.replay()
    assert comparison.passed
    assert not target.exists()
    for row, reason in zip(comparison.rows[1:], reasons.values(), strict=True):
        assert row.verdict == "unchecked"
        assert reason in row.note, row.name


def test_a_damaged_input_costs_one_row(tmp_path):
    dump = Dump(tmp_path)
    dump.call("Torch.tanh", normal(4))
    dump.call("Torch.exp", normal(4))
    (dump.folder / "dump_tensor_data" / "1.pt").write_bytes(b"PK")
    rows = dump.replay().rows
    assert rows.column("verdict") == ["unreadable", "close"]
    assert "Torch.tanh.0.forward.input.0" in rows[0].note


def test_without_values_nothing_can_be_replayed(tmp_path):
    dump = Dump(tmp_path)
    del dump.data[dump.call("Torch.tanh", normal(4))]["input_args"][0]["data_name"]
    with pytest.raises(probe_tui.ProbeError, match="nothing could be replayed: the dump holds no values"):
        dump.replay()


def test_one_run_does_not_vouch_for_the_other(tmp_path):
    golden, test = Dump(tmp_path / "golden"), Dump(tmp_path / "test")
    golden.call("Torch.tanh", normal(4))
    test.call("Torch.randn_like", normal(4))
    with pytest.raises(probe_tui.ProbeError, match="nothing of the test run could be replayed: it draws"):
        probe_tui.compare(golden.write(), test.write(), replay=True, jobs=0)
    assert probe_tui.compare(golden.path, test.path, replay=True, categories="golden", jobs=0).passed


@pytest.mark.parametrize("level", [-1e4, -1e9])
@pytest.mark.parametrize(("factor", "verdicts"), [(1, {"close", "identical"}), (1.001, {"differs"})])
def test_finite_masks_and_left_padding(tmp_path, level, factor, verdicts):
    dump, queries, scores = Dump(tmp_path), normal(2, 6, 8), normal(6, 6)
    hidden = torch.ones(6, 6).triu(1).bool()
    hidden[:, 0] = True
    mask = hidden * level
    for op, *args in (
        ("Functional.scaled_dot_product_attention", queries, queries, queries, mask),
        ("Functional.softmax", scores + mask, -1),
        ("Torch.masked_fill", scores, hidden, level),
        ("Torch.add", scores, mask),
    ):
        dump.call(op, *args, spoil=lambda result: torch.where(result > -100, result * factor, result))
    assert set(dump.replay().rows.column("verdict")) <= verdicts


def test_a_call_that_cannot_be_rebuilt_is_not_blamed(tmp_path):
    dump, x = Dump(tmp_path), normal(4, 6)
    dump.call("Tensor.__getitem__", x, [True, False, True, True])
    dump.call("Tensor.__getitem__", x, [])
    dump.call("Tensor.view", x.view(torch.int32), torch.float32)
    dump.call("Functional.cross_entropy", torch.eye(6) * 12, torch.arange(6))
    assert dump.replay().passed


def test_a_damaged_entry_fails_although_its_call_is_not_made(tmp_path):
    dump = Dump(tmp_path)
    dump.call("Torch.tanh", normal(4))
    dump.data[dump.call("Torch.exp", normal(4))]["input_args"][0]["shape"] = [-4]
    [row] = dump.replay().filter("failing")
    assert (row.verdict, row.note) == ("unreadable", "step0/rank0/dump.json: [-4] is no shape")
