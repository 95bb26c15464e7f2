"""What healthy runs on different devices, or dumped by different versions, do not have in common."""

import numpy as np
import pytest
from builders import backward, by_name, compare_traces, failing, forward, tensor, write_msprobe
from paddle_logs import compare_logs

import probe_tui
from probe_tui import compare

DATA, OTHER, JUNK = tensor([1.0, 2.0]), tensor([1.0, 3.0]), tensor([-5e8, np.nan])


def on_rank(folder, worker, golden, test):
    runs = (
        write_msprobe(folder / side, data, f"step0/{worker}") for side, data in (("g", golden), ("t", test))
    )
    return compare(*runs, jobs=0)


def one_call(op, *inputs, **fields):
    return {f"{op}.0.forward": forward(*inputs, **fields)}


GROUP = {"type": "torch.ProcessGroup", "group_ranks": [2, 3], "group_id": "1"}


@pytest.mark.parametrize(
    ("arguments", "keywords", "source"),
    [((2,), {}, 2), ((), {"src": 3}, 3), ((), {"group_src": 1, "group": GROUP}, 3)],
)
@pytest.mark.parametrize("rank", [2, 3])
def test_only_the_source_of_a_broadcast_has_an_input(tmp_path, arguments, keywords, source, rank):
    runs = (one_call("Distributed.broadcast", it, *arguments, **keywords) for it in (DATA, OTHER))
    row = by_name(on_rank(tmp_path, f"rank{rank}", *runs))["Distributed.broadcast.0.forward.input.0"]
    assert row.verdict == ("differs" if rank == source else "unchecked")


def test_what_a_broadcast_delivers_is_judged(tmp_path):
    golden, test = (one_call("Distributed.broadcast", JUNK, 0, output=it) for it in (DATA, OTHER))
    assert list(failing(on_rank(tmp_path, "rank1", golden, test))) == [
        "Distributed.broadcast.0.forward.output.0"
    ]


def test_without_a_rank_the_source_is_the_one_whose_tensor_stays(tmp_path):
    received = (one_call("Distributed.broadcast", it, 0) for it in (JUNK, OTHER))
    assert not failing(on_rank(tmp_path / "a", "proc7", *received))
    sent = (one_call("Distributed.broadcast", it, 0, output=it) for it in (DATA, OTHER))
    assert len(failing(on_rank(tmp_path / "b", "proc7", *sent))) == 2


@pytest.mark.parametrize("rank", [0, 1])
def test_only_the_destination_of_a_reduce_has_a_result(tmp_path, rank):
    runs = (one_call("Distributed.reduce", DATA, dst=1, output=it) for it in (DATA, OTHER))
    assert bool(failing(on_rank(tmp_path, f"rank{rank}", *runs))) == (rank == 1)


def peer_to_peer(buffer, sent):
    return [{"tensor": sent, "op": "isend", "peer": 1}, {"tensor": buffer, "op": "irecv", "peer": 1}]


@pytest.mark.parametrize(
    "call",
    [
        lambda buffer, sent: one_call("Distributed.scatter", buffer, [sent, sent], 0),
        lambda buffer, sent: one_call("Distributed.gather", sent, [buffer, buffer], 0),
        lambda buffer, sent: one_call("Distributed.gather", sent, gather_list=[buffer]),
        lambda buffer, sent: one_call("Distributed.all_gather", 0, tensor_list=[buffer], tensor=sent),
        lambda buffer, sent: one_call("Distributed.batch_isend_irecv", peer_to_peer(buffer, sent)),
    ],
)
def test_a_receive_buffer_may_differ_but_not_what_is_sent(tmp_path, call):
    assert not failing(compare_traces(tmp_path / "a", call(OTHER, DATA), call(JUNK, DATA)))
    assert failing(compare_traces(tmp_path / "b", call(JUNK, DATA), call(JUNK, OTHER)))


@pytest.mark.parametrize("op", ["Torch.scatter", "Torch.gather"])
def test_an_op_with_the_name_of_a_collective_has_no_buffer(tmp_path, op):
    assert len(failing(compare_traces(tmp_path, *(one_call(op, it, it) for it in (DATA, OTHER))))) == 2


@pytest.mark.parametrize(
    ("output", "is_async", "fails"), [(JUNK, True, 0), (OTHER, True, 1), (JUNK, False, 1)]
)
def test_an_asynchronous_result_may_not_have_arrived(tmp_path, output, is_async, fails):
    runs = (
        one_call("Torch.abs", DATA) | one_call("Distributed.broadcast", JUNK, 0, async_op=is_async, output=it)
        for it in (DATA, output)
    )
    assert len(failing(on_rank(tmp_path, "rank1", *runs))) == fails


def attention(result=DATA, seed=1, count=4096, op="NPU.npu_fusion_attention"):
    numbers = [{"type": "int", "value": value} for value in (seed, seed + 8, count)]
    return {f"{op}.0.forward": forward() | {"output": [result, DATA, DATA, DATA, *numbers]}}


def test_the_seed_of_fused_attention_may_differ_but_no_other_output(tmp_path):
    comparison = compare_traces(tmp_path / "a", attention(), attention(OTHER, seed=1 << 47, count=1))
    assert [name[-1] for name in failing(comparison)] == ["0", "6"]
    assert "address" in by_name(comparison)["NPU.npu_fusion_attention.0.forward.output.4"].note
    assert failing(compare_traces(tmp_path / "b", *(attention(seed=it, op="NPU.other") for it in (1, 2))))


def gradients(first, *values):
    entries = {f"Module.fc.Linear.forward.{at}": forward() for at in range(2)}
    return entries | {
        f"Module.fc.Linear.parameters_grad.{first + at}": {"weight": [it]} for at, it in enumerate(values)
    }


def test_gradients_pair_whatever_number_they_start_from(tmp_path):
    golden = gradients(6, DATA, OTHER)
    assert not failing(compare_traces(tmp_path / "a", golden, gradients(0, DATA, OTHER)))
    name = "Module.fc.Linear.parameters_grad.7.weight"
    assert failing(compare_traces(tmp_path / "b", golden, gradients(0, DATA, DATA))) == {name: "differs"}
    assert failing(compare_traces(tmp_path / "c", golden, gradients(0, DATA))) == {name: "only_golden"}


SIGNED, RECTIFIED = tensor([-1.0, 2.0]), tensor([0.0, 2.0])
RELU = "Module.block.act.ReLU.forward.0"
BLOCK = "Module.block.Block.forward.0"


def in_place(folder, seen, result=RECTIFIED, parent=BLOCK):
    """A block that begins with an in-place ReLU."""
    data = {RELU: forward(seen, output=result), BLOCK: forward(seen, output=OTHER)}
    return write_msprobe(folder, data, construct={RELU: parent, BLOCK: None})


@pytest.mark.parametrize("late", [0, 1])
def test_an_input_that_was_read_after_an_in_place_op(tmp_path, late):
    runs = (in_place(tmp_path / str(side), RECTIFIED if side == late else SIGNED) for side in range(2))
    comparison = compare(*runs, jobs=0)
    assert not failing(comparison)
    for call in (RELU, BLOCK):
        row = by_name(comparison)[f"{call}.input.0"]
        assert row.verdict == "unchecked" and f"the {('golden', 'test')[late]} dump" in row.note


def test_the_result_of_an_in_place_module_is_judged(tmp_path):
    runs = in_place(tmp_path / "g", RECTIFIED), in_place(tmp_path / "t", SIGNED, tensor([0.0, 2.2]))
    assert list(failing(compare(*runs, jobs=0))) == [f"{RELU}.output.0"]


def test_an_input_that_was_made_outside_the_module_is_judged(tmp_path):
    runs = in_place(tmp_path / "g", RECTIFIED, parent=None), in_place(tmp_path / "t", SIGNED, parent=None)
    assert list(failing(compare(*runs, jobs=0))) == [f"{BLOCK}.input.0"]


def test_an_input_that_a_module_only_hands_on_is_judged(tmp_path):
    runs = (one_module(it) for it in (DATA, OTHER))
    assert len(failing(compare_traces(tmp_path, *runs))) == 2


def one_module(value):
    return {"Module.drop.Dropout.forward.0": forward(value, output=value)}


WAYS = {
    "loop": ["Tensor.mul_", "Tensor.lerp_", "Tensor.addcdiv_"] * 3,
    "unseen": [],
    "foreach": ["Torch._foreach_mul_", "Torch._foreach_addcdiv_"],
    "fused": ["Torch._fused_adamw_"],
}
MODEL = ["Module.fc.Linear.forward.0", "Module.fc.Linear.backward.0"]


def train(folder, way, told_by="stack", weight=DATA, update=DATA, closure=()):
    """Two steps. `weight` is that of the second, and `closure` more calls that the optimizer encloses."""
    own = [f"{op}.{at}.forward" for at, op in enumerate(WAYS[way])]
    frame = "File /env/site-packages/torch/optim/adam.py, line 1, in step, \n update()"
    context = {
        "stack": {"stack": {"0": [own, [frame]]}},
        "parent": {"construct": dict.fromkeys([*closure, *own], "optimizer")},
        "nothing": {},
    }[told_by]
    for step, seen in enumerate((DATA, weight)):
        data = {name: forward(output=update) for name in closure}
        data |= {MODEL[0]: forward(parameters={"weight": seen}), MODEL[1]: backward()}
        write_msprobe(
            folder, data | {name: forward(output=update) for name in own}, f"step{step}/rank0", **context
        )
    return folder


@pytest.mark.parametrize("told_by", ["stack", "parent"])
@pytest.mark.parametrize("ways", [(a, b) for a in WAYS for b in WAYS if a != b], ids="-".join)
def test_optimizers_of_different_ways_are_judged_by_the_next_weights(tmp_path, ways, told_by):
    golden = train(tmp_path / "g", ways[0], told_by)
    healthy = compare(golden, train(tmp_path / "t", ways[1], told_by, update=OTHER), jobs=0)
    assert not failing(healthy)
    assert "the optimizer's own ops were not compared" in healthy.as_dict()["notices"]
    assert all("next step" in row.note for row in healthy.rows if row.verdict.startswith("only"))
    faulty = compare(golden, train(tmp_path / "f", ways[1], told_by, weight=OTHER), jobs=0)
    assert list(failing(faulty)) == [f"{MODEL[0]}.parameters.weight"]


@pytest.mark.parametrize(("way", "told_by"), [("loop", "stack"), ("fused", "stack"), ("loop", "nothing")])
def test_optimizers_of_one_way_are_compared(tmp_path, way, told_by):
    runs = train(tmp_path / "g", way), train(tmp_path / "t", way, told_by, update=OTHER)
    assert set(failing(compare(*runs, jobs=0)).values()) == {"differs"}


def test_the_calls_of_a_closure_are_not_the_optimizers(tmp_path):
    closure = ["Torch.exp.0.forward"]
    golden = train(tmp_path / "g", "loop", "parent", closure=closure)
    test = train(tmp_path / "t", "unseen", "parent", update=OTHER, closure=closure)
    assert list(failing(compare(golden, test, jobs=0))) == ["Torch.exp.0.forward.output.0"]


def record(folder, *, statistics_only=False, lr=0.1, limit=0.5, ops=True, **way):
    torch = pytest.importorskip("torch")

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9, **way)
    with probe_tui.record(model, folder, ops=ops, statistics_only=statistics_only) as recorder:
        for batch in torch.randn(2, 4, 8):
            model(batch).square().sum().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), limit, foreach=way.get("foreach", False))
            optimizer.step()
            optimizer.zero_grad()
            recorder.step()
    return folder


@pytest.mark.parametrize("way", ["foreach", "fused"])
def test_recordings_of_a_real_optimizer(tmp_path, way):
    golden = record(tmp_path / "g", foreach=False)
    assert not failing(compare(golden, record(tmp_path / "t", **{way: True}), jobs=0))
    assert failing(compare(golden, record(tmp_path / "lr", lr=0.11, **{way: True}), jobs=0))
    assert failing(compare(golden, record(tmp_path / "clip", limit=0.6, **{way: True}), jobs=0, steps=[0]))


@pytest.mark.parametrize("golden_has_values", [True, False])
def test_values_against_statistics(tmp_path, golden_has_values):
    golden = record(tmp_path / "g", statistics_only=not golden_has_values, ops=False)
    healthy = compare(golden, record(tmp_path / "t", statistics_only=golden_has_values, ops=False), jobs=0)
    assert {(row.verdict, row.evidence) for row in healthy.rows if row.golden_shape} == {
        ("close", "statistics")
    }
    faulty = record(tmp_path / "f", statistics_only=golden_has_values, ops=False, lr=0.2)
    assert set(failing(compare(golden, faulty, jobs=0)).values()) == {"differs"}


@pytest.mark.parametrize(
    ("values", "summarised", "verdict"),
    [
        ([0.0, -np.inf, -1.5], None, "close"),
        ([1.0, np.nan, np.inf], None, "unchecked"),
        (list(range(7, 90000, 7)), None, "close"),
        ([1, 2, 4], [1, 3, 4], "differs"),
        ([1.0, 2.5], [1.0, np.inf], "nonfinite"),
        ([1.0, np.nan], [1.0, 2.5], "nonfinite"),
        ([1.0, 2.5], [[1.0, 2.5]], "shape"),
        ([1j, 2.0], None, "unchecked"),
    ],
)
def test_unusual_values_against_statistics(tmp_path, values, summarised, verdict):
    torch = pytest.importorskip("torch")

    for side, saved in (("g", values), ("t", summarised or values)):
        with probe_tui.record(torch.nn.Identity(), tmp_path / side, statistics_only=side == "t") as recorder:
            recorder.save("x", torch.tensor(saved))
            recorder.save("y", torch.ones(2))
    assert [row.verdict for row in compare(tmp_path / "g", tmp_path / "t", jobs=0).rows] == [verdict, "close"]


def summarised(count, norm=1.0, mean=0.0, dtype="float32"):
    figures = {"shape": [count], "Min": -5.0, "Max": 5.0, "Mean": mean, "Norm": norm * count**0.5}
    return one_call("Torch.relu", output=tensor(dtype=dtype) | figures)


@pytest.mark.parametrize(
    ("count", "change", "dtype", "fails"),
    [
        (25_690_112, {"norm": 0.9935}, "float32", False),  # as measured after a GELU
        (25_690_112, {"norm": 0.99}, "float32", True),
        (25_690_112, {"norm": 0.9985}, "float64", True),
        (25_690_112, {"mean": 0.01}, "float32", True),  # torch's mean is exact
        (10_000, {"norm": 0.9985}, "float32", True),
    ],
)
def test_a_norm_may_be_off_by_what_its_size_explains(tmp_path, count, change, dtype, fails):
    runs = summarised(count, dtype=dtype), summarised(count, dtype=dtype, **change)
    assert bool(failing(compare_traces(tmp_path, *runs))) == fails


@pytest.mark.parametrize("kind", ["normal", "lognormal", "dropout mask"])
def test_the_norm_that_torch_computes_passes(tmp_path, kind):
    torch = pytest.importorskip("torch")
    values = torch.randn(1 << 22, generator=torch.Generator().manual_seed(0))
    values = {"normal": values, "lognormal": (2 * values).exp(), "dropout mask": (values > -1.28) / 0.9}[kind]
    exact = tensor(values.numpy())
    runs = (one_call("Torch.relu", output=it) for it in (exact, exact | {"Norm": values.norm().item()}))
    assert not failing(compare_traces(tmp_path, *runs))


def logged(device, count, mean):
    return (
        f"[PRECISION] in [device={device}, op=relu, tensor=, dtype=fp32], numel={count}, "
        f"num_zero={count // 2}, max=5.600000e+00, min=0.000000e+00, mean={mean:e}\n"
    )


@pytest.mark.parametrize(
    ("devices", "count", "mean", "fails"),
    [
        (("cpu", "gpu:0"), 25_690_112, 0.394, False),
        (("gpu:0", "cpu"), 25_690_112, 0.394, False),
        (("cpu", "gpu:0"), 25_690_112, 0.33, True),
        (("gpu:0", "gpu:0"), 25_690_112, 0.394, True),
        (("cpu", "gpu:0"), 10_000, 0.394, True),
    ],
)
def test_a_mean_from_the_cpu_may_be_off_by_what_its_size_explains(tmp_path, devices, count, mean, fails):
    comparison = compare_logs(tmp_path, logged(devices[0], count, 0.399), logged(devices[1], count, mean))
    assert bool(failing(comparison)) == fails
