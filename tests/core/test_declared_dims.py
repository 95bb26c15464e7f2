"""What a dump declares about axes and ranks is obeyed, or else refused aloud."""

import numpy as np
import pytest
from sglang_dumps import Dumper, noise, torch

import probe_tui

X = noise(2, 16, 4, 6)  # b s heads d
FLAT = X.reshape(32, 24)


@pytest.fixture
def run(tmp_path):
    return lambda side, *framework, **groups: Dumper(tmp_path / side, *framework, **groups)


@pytest.fixture
def compare(tmp_path):
    return lambda **options: probe_tui.compare(tmp_path / "golden", tmp_path / "test", jobs=0, **options)


def zigzag(x, axis, rank, size):
    chunks = x.chunk(2 * size, axis)
    return torch.cat([chunks[rank], chunks[-1 - rank]], axis)


def partial(x, rank, size):
    terms = [noise(*x.shape, seed=seed + 1) for seed in range(size - 1)]
    return [*terms, x - sum(terms)][rank]


LAYOUTS = {
    "b s heads d": ({}, lambda: X),
    "b s heads[tp] d": ({"tp": 4}, lambda tp: X.chunk(4, 2)[tp]),
    "b s[tp] heads d": ({"tp": 3}, lambda tp: X.tensor_split(3, 1)[tp]),
    "b s (heads*d)[tp]": ({"tp": 2}, lambda tp: X.flatten(2).chunk(2, 2)[tp]),
    "b s (d*heads)": ({}, lambda: X.transpose(2, 3).flatten(2)),
    "t heads d[tp:partial]": ({"tp": 2}, lambda tp: partial(X.flatten(0, 1), tp, 2)),
    "s b 1 d heads # tp:replicated": ({"tp": 2}, lambda tp: X.permute(1, 0, 3, 2)[:, :, None]),
    "b s[cp:zigzag] heads d": ({"cp": 2}, lambda cp: zigzag(X, 1, cp, 2)),
    "b s[cp:zigzag,sp] heads d": ({"sp": 2, "cp": 2}, lambda sp, cp: zigzag(X, 1, cp, 2).chunk(2, 1)[sp]),
    "s[cp] b n[tp] d # ep:replicated": (
        {"ep": 2, "cp": 2, "tp": 2},
        lambda ep, cp, tp: X.chunk(2, 1)[cp].chunk(2, 2)[tp].transpose(0, 1),
    ),
    "b s heads[attn_tp] d # dp:=attn_dp": (
        {"attn_tp": 2, "attn_dp": 2},
        lambda attn_tp, attn_dp: X[: 2 * attn_dp].chunk(2, 2)[attn_tp],
    ),
    "b s heads d # tp:replicated": ({"tp": 2, "dp": 2}, lambda tp, dp: X[dp : dp + 1]),
}


FUSED = "b s (heads*d)[tp]"


@pytest.mark.parametrize(
    ("golden_dims", "dims"),
    [*(("b s heads d", it) for it in LAYOUTS), (FUSED, "b s[cp:zigzag] heads d"), (FUSED, "b s (d*heads)")],
)
def test_any_layout_gives_goldens_tensor(run, compare, golden_dims, dims):
    for side, text in (("golden", golden_dims), ("test", dims)):
        groups, value = LAYOUTS[text]
        run(side, "megatron", **groups).dump("x", value, text)
    (row,) = (result := compare()).rows
    if (golden_dims, dims) == (FUSED, "b s (d*heads)"):
        assert "no shape tells the lengths within (d*heads)" in row.note
        return
    assert result.passed
    golden, test = row.load()
    np.testing.assert_allclose(test, golden, atol=1e-6)
    np.testing.assert_array_equal(golden.reshape(X.shape), X)


@pytest.mark.parametrize("dims", [it for it in LAYOUTS if "#" in it])
def test_a_fault_on_the_last_rank_shows_in_any_layout(run, compare, dims):
    groups, value = LAYOUTS[dims]
    run("golden").dump("x", X, "b s heads d")
    test = run("test", **groups)
    test.dump("x", lambda **place: value(**place) + (place == test.places[-1]), dims)
    assert [row.verdict for row in compare().rows] == ["differs"]


@pytest.mark.parametrize("lengths", ["cu_seqlens_q", "seq_lens"])
def test_each_packed_sequence_has_its_own_zigzag(run, compare, lengths):
    def held(cp):
        *sequences, padding = FLAT.split([8, 20, 4])
        return torch.cat([*(zigzag(it, 0, cp, 2) for it in sequences), padding.chunk(2)[cp]])

    given = torch.tensor([0, 8, 28] if lengths == "cu_seqlens_q" else [8, 20])
    run("golden").dump("input_ids", FLAT[:, 0].long()).dump("x", FLAT, "t h")
    test = run("test", cp=2).dump(lengths, given).dump("input_ids", lambda cp: held(cp)[:, 0].long())
    test.dump("x", held, "t[cp:zigzag] h")
    assert [row.verdict for row in compare().rows] == ["identical", "identical", "only_test"]
    assert compare().passed


def test_partial_sums_that_are_declared_replicated_fail(run, compare):
    run("golden").dump("x", FLAT, "t h")
    run("test", tp=2).dump("x", lambda tp: partial(FLAT, tp, 2), "t h # tp:replicated")
    (row,) = compare().rows
    assert row.verdict == "differs"
    assert "the replicas disagree" in row.note


def test_replicas_that_are_declared_partial_are_added(run, compare):
    run("golden").dump("x", FLAT, "t h")
    run("test", tp=2).dump("x", FLAT, "t h[tp:partial]")
    np.testing.assert_array_equal(compare().rows[0].load()[1], 2 * FLAT)


@pytest.mark.parametrize(("dims", "passed"), [("t h # tp:replicated", False), ("t h", True)])
def test_two_runs_may_not_share_a_disagreement_of_declared_replicas(run, compare, dims, passed):
    for side in ("golden", "test"):
        run(side, tp=2).dump("x", lambda tp: FLAT + tp, dims)
    assert compare().passed == passed


def test_no_layout_is_guessed_against_a_declaration(run, compare):
    golden, test = run("golden"), run("test")
    for layer in range(4):
        golden.dump("x", noise(8, 24, seed=layer), "t h", layer_id=layer)
        test.dump("x", noise(8, 24, seed=layer).T, "t h", layer_id=layer)
    assert {row.verdict for row in compare().rows} == {"shape"}


@pytest.mark.parametrize("golden_ranks", [1, 2])
@pytest.mark.parametrize("factor", [1, 1.5])
def test_what_declares_nothing_is_still_guessed(run, compare, golden_ranks, factor):
    for side, size, scale in (("golden", golden_ranks, 1), ("test", 2, factor)):
        dumper = run(side, tp=size).dump("flag", True)
        dumper.dump("guessed", lambda tp, size=size, scale=scale: FLAT.chunk(size, 1)[tp] * scale)
        dumper.dump("declared", lambda tp, size=size: FLAT.chunk(size)[tp], "t[tp] h")
        dumper.dump("first_only", lambda tp: None if tp else FLAT)
    verdicts = [row.verdict for row in compare().rows]
    assert verdicts == ["identical", "differs" if factor > 1 else "identical", "identical", "identical"]


def test_the_stages_of_a_pipeline_follow_each_other(run, compare):
    for side, size in (("golden", 1), ("test", 2)):
        dumper = run(side, tp=size, pp=size).dump("input_ids", torch.arange(32))
        for layer in range(4):
            shards = (noise(32, 24, seed=layer) * (1 + (side == "test" and layer > 1))).chunk(size, 1)
            stage = layer * size // 4
            dumper.dump("x", lambda tp, pp, it=shards, at=stage: it[tp] if pp == at else None, "t h[tp]")
    assert [row.name for row in compare().filter("failing")] == ["x#3", "x#4"]


@pytest.mark.parametrize(
    ("dims", "value", "cause"),
    [
        ("t h[tp] d", FLAT, "the tensor's shape is [32, 24]"),
        ("t h[tpp]", FLAT, "`tpp` is no group of ranks"),
        ("t h[tp:mean]", FLAT, "`mean` is none of"),
        ("t h[tp] # tp:replicated", FLAT, "it declares tp twice"),
        ("t h # whole", FLAT, "`whole` is no declaration"),
        ("t t", FLAT, "it names two axes t"),
        ("1 h", FLAT, "axis 0 has length 32"),
        ("t h[tp", FLAT, "`h[tp` is no axis"),
        ("t h[tp]", lambda tp: None if tp else FLAT, "no rank holds the share of tp rank 1"),
        ("t h[tp:partial]", lambda tp: FLAT[tp:], "the ranks of tp hold [32, 24] and [31, 24]"),
        ("t[tp:zigzag] h", FLAT[:15], "a sequence of 30 tokens has no 4 equal chunks"),
        ("e c k", FLAT.reshape(2, 16, 24), "only one of them has t and h and e and c and k"),
    ],
)
def test_a_declaration_that_cannot_be_obeyed_is_said(run, compare, dims, value, cause):
    run("golden").dump("x", FLAT, "t h").dump("y", FLAT, "t h")
    run("test", tp=2).dump("x", value, dims).dump("y", FLAT, "t h # tp:replicated")
    refused, other = compare().rows
    assert (refused.verdict, other.verdict) == ("unreadable", "identical")
    assert cause in refused.note


def test_a_cut_needs_the_ranks_places(run, compare):
    run("golden").dump("x", FLAT, "t h")
    run("test", "unknown", tp=2).dump("x", FLAT, "t h[tp]")
    assert "does not say which rank of tp wrote it" in compare().rows[0].note


def test_one_chosen_rank_meets_only_the_same_share(run, compare):
    golden, test = run("golden", tp=2), run("test", tp=2)
    for name, dims in (("alike", "t h[tp]"), ("other", "t[tp] h")):
        golden.dump(name, lambda tp: FLAT + tp, "t h[tp]")
        test.dump(name, lambda tp: FLAT + tp, dims)
    assert [row.verdict for row in compare(ranks=1).rows] == ["identical", "unreadable"]


@pytest.mark.parametrize("factor", [1, 2])
def test_a_servers_steps_meet_a_trainers_one_pass(run, compare, factor):
    golden, test = run("golden", "megatron"), run("test", tp=2)
    states = [noise(8, 24, seed=layer) for layer in range(3)]
    for layer, x in enumerate(states):
        golden.dump("x", x[:, None], "s b h", layer_id=layer)
    for test.step, span in enumerate((slice(0, 6), slice(6, 7), slice(7, 8))):
        for layer, x in enumerate(states):
            shards = (x[span] * (factor if test.step == layer == 2 else 1)).chunk(2, 1)
            test.dump("x", lambda tp, it=shards: it[tp], "t h[tp]", layer_id=layer)
    assert [row.verdict for row in compare().rows][1:] == [
        "identical",
        "identical" if factor == 1 else "differs",
    ]
