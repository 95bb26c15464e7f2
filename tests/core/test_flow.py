"""Which output became which input."""

import numpy as np
import pytest
from builders import backward, forward, tensor, write_msprobe

from probe_tui import compare, record
from probe_tui.core.flow.identity import Basis

X, H, Y, W = (tensor([0.5 + n, -1.25, 3.5 * n]) for n in range(4))


def links(*runs, side="golden", **options):
    """For each linked row, its producer and what the link rests on. A row is its step, rank and name."""
    results = compare(*runs, jobs=0, **options)._scan.results
    table, flow = results.table, results.flows[side]

    def key(row):
        return int(table.step[row]), int(table.rank[row]), table.name[row]

    return {
        key(row): (*key(flow.producer[row]), Basis(flow.basis[row]))
        for row in np.flatnonzero(flow.producer >= 0)
    }


def names(found):
    return {taker[2]: maker[2] for taker, maker in found.items()}


def test_an_input_comes_from_the_output_with_its_figures_however_far_back(tmp_path):
    data = {
        "Torch.exp.0.forward": forward(X, output=H),
        "Torch.sin.0.forward": forward(H, output=Y),
        "Torch.add.0.forward": forward(Y, H, 2, output=W),
    }
    assert links(write_msprobe(tmp_path, data)) == {
        (0, 0, "Torch.sin.0.forward.input.0"): (0, 0, "Torch.exp.0.forward.output.0", Basis.FIGURES),
        (0, 0, "Torch.add.0.forward.input.0"): (0, 0, "Torch.sin.0.forward.output.0", Basis.FIGURES),
        (0, 0, "Torch.add.0.forward.input.1"): (0, 0, "Torch.exp.0.forward.output.0", Basis.FIGURES),
    }


def test_a_checksum_tells_apart_what_figures_cannot(tmp_path):
    first, second = H | {"md5": "aaaaaaaa"}, H | {"md5": "bbbbbbbb"}
    data = {
        "Torch.exp.0.forward": forward(X, output=first),
        "Torch.flip.0.forward": forward(first, output=second),
        "Torch.sin.0.forward": forward(first, output=Y),
    }
    found = links(write_msprobe(tmp_path, data))
    assert found[0, 0, "Torch.sin.0.forward.input.0"][2:] == ("Torch.exp.0.forward.output.0", Basis.CHECKSUM)


@pytest.mark.parametrize(("factor", "is_linked"), [(1 + 1e-7, True), (1.2, False)])
def test_an_unrecorded_view_may_change_the_last_digits_of_a_norm(tmp_path, factor, is_linked):
    viewed = H | {"shape": [3, 1], "Norm": H["Norm"] * factor}
    data = {"Torch.exp.0.forward": forward(X, output=H), "Torch.sin.0.forward": forward(viewed, output=Y)}
    assert bool(links(write_msprobe(tmp_path, data))) == is_linked


def test_a_module_takes_from_before_its_children_and_hands_on_what_they_made(tmp_path):
    module = "Module.block.Block.forward.0"
    data = {
        "Torch.exp.0.forward": forward(X, output=H),
        "Torch.clone.0.forward": forward(H, output=H),
        "Torch.sin.0.forward": forward(H, output=Y),
        module: forward(H, output=Y),
        "Torch.cos.0.forward": forward(Y, output=W),
    }
    parents = {"Torch.clone.0.forward": module, "Torch.sin.0.forward": module}
    found = names(links(write_msprobe(tmp_path, data, construct=parents)))
    assert found[f"{module}.input.0"] == "Torch.exp.0.forward.output.0"
    assert (
        found[f"{module}.output.0"] == found["Torch.cos.0.forward.input.0"] == "Torch.sin.0.forward.output.0"
    )


def test_a_weight_comes_from_the_update_of_the_step_before(tmp_path):
    zeros = tensor([0.0, 0.0, 0.0])
    first = {
        "Tensor.add_.0.forward": forward(X, output=W),
        "Tensor.zero_.0.forward": forward(Y, output=zeros),
    }
    write_msprobe(tmp_path, first)
    write_msprobe(
        tmp_path,
        {"Module.fc.Linear.forward.0": forward(zeros, output=H, parameters={"weight": W})},
        "step1/rank0",
    )
    assert links(tmp_path) == {  # and not the zeros, which could be any
        (1, 0, "Module.fc.Linear.forward.0.parameters.weight"): (
            0,
            0,
            "Tensor.add_.0.forward.output.0",
            Basis.FIGURES,
        )
    }


@pytest.mark.parametrize("receiver", ["Distributed.recv.0.forward", None])
def test_a_pipeline_stage_takes_from_another_rank(tmp_path, receiver):
    write_msprobe(
        tmp_path,
        {"Torch.abs.0.forward": forward(X, output=W), "Torch.exp.0.forward": forward(W, output=H)},
        "step0/rank1",
    )
    data = {receiver: forward(tensor([0.0] * 3), output=H)} if receiver else {}
    write_msprobe(tmp_path, data | {"Torch.sin.0.forward": forward(H, output=Y)})
    found = links(tmp_path)
    taker = (0, 0, "Torch.sin.0.forward.input.0")
    if receiver:
        taker = found[taker][:3]
        assert taker == (0, 0, f"{receiver}.output.0")
    assert found[taker] == (0, 1, "Torch.exp.0.forward.output.0", Basis.FIGURES)


def test_ranks_with_the_same_data_do_not_take_it_from_each_other(tmp_path):
    data = {
        "Tensor.to.0.forward": forward(X, output=X),
        "Distributed.all_reduce.0.forward": forward(X, output=H),
    }
    for rank in range(2):
        write_msprobe(tmp_path, data, f"step0/rank{rank}")
    found = links(tmp_path)
    assert len(found) == 2 and all(taker[1] == maker[1] for taker, maker in found.items())


def test_each_side_has_its_own_flow(tmp_path):
    golden = {"Torch.exp.0.forward": forward(X, output=H), "Torch.sin.0.forward": forward(H, output=Y)}
    test = {
        "Torch.exp.0.forward": forward(X, output=H),
        "Torch.neg.0.forward": forward(H, output=W),
        "Torch.sin.0.forward": forward(W, output=Y),
    }
    runs = write_msprobe(tmp_path / "golden", golden), write_msprobe(tmp_path / "test", test)
    assert names(links(*runs))["Torch.sin.0.forward.input.0"] == "Torch.exp.0.forward.output.0"
    assert names(links(*runs, side="test"))["Torch.sin.0.forward.input.0"] == "Torch.neg.0.forward.output.0"


def test_without_figures_the_last_output_of_that_size_stands_in(tmp_path):
    nan, other = tensor([np.nan] * 3), tensor([np.nan] * 5)
    data = {
        "Torch.log.0.backward": backward(X, nan),
        "Torch.exp.0.backward": backward(X, other),
        "Torch.sin.0.backward": backward(nan, Y),
    }
    assert links(write_msprobe(tmp_path, data)) == {
        (0, 0, "Torch.sin.0.backward.input.0"): (0, 0, "Torch.log.0.backward.output.0", Basis.ORDER)
    }


def test_in_a_log_each_output_follows_from_the_one_before(sample_pair):
    log = sample_pair[0].parent / "paddle" / "golden"
    order = compare(log, jobs=0, steps=1).rows.column("name")
    found = links(log, steps=1)
    assert names(found) == dict(zip(order[1:], order, strict=False))
    assert {maker[3] for maker in found.values()} == {Basis.ORDER}


def test_a_recording_knows_its_tensors_where_their_figures_are_equal(tmp_path):
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def forward(self, x):
            hidden = torch.mul(x, 2)
            return torch.sub(torch.flip(hidden, [0]), hidden)

    model = Model()
    with record(model, tmp_path, ops=True):
        model(torch.tensor([1.0, 2.0, 4.0]))
    found = {taker[2]: maker[2:] for taker, maker in links(tmp_path).items()}
    assert found["Torch.sub.0.forward.input.0"] == ("Torch.flip.0.forward.output.0", Basis.RECORDED)
    assert found["Torch.sub.0.forward.input.1"] == ("Torch.mul.0.forward.output.0", Basis.RECORDED)


def test_the_numbers_of_a_recording_link_nothing_across_steps(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Sigmoid())
    with record(model, tmp_path) as recorder:
        for step in range(3):
            model(torch.arange(3.0) + step)
            recorder.step()
    found = links(tmp_path)
    assert len(found) == 6
    assert all(taker[0] == maker[0] for taker, maker in found.items())


def test_in_a_real_dump_every_link_joins_equal_values(sample_pair):
    comparison = compare(sample_pair[0], jobs=0)
    rows = {(row.step, row.rank, row.name): row for row in comparison.rows}
    found = links(sample_pair[0])
    assert len(found) > 100
    for taker, maker in found.items():
        taken, made = (np.sort(rows[key].load()[0], None) for key in (taker, maker[:3]))
        assert np.array_equal(taken, made), (taker, maker)
