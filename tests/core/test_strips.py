"""The error along each axis, and the words for it."""

import ml_dtypes
import numpy as np
import pytest

from probe_tui.core.detail import axis_errors, sweep
from probe_tui.core.detail.overlay import OpenPair
from probe_tui.core.detail.strips import make_strips
from probe_tui.core.options import Tolerance
from probe_tui.parsers.model.lazy import MemoryArray


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(sweep, "SLAB", 97)


def strips_of(golden, test, name="", logits=False):
    pair = OpenPair(MemoryArray(golden), None if test is None else MemoryArray(test), (), 1.0, Tolerance())
    return {strip.title: strip for strip in make_strips(pair, name, np.nan, logits)}


def rounded(shape):
    random = np.random.default_rng(0)
    golden = random.normal(size=shape)
    return golden, golden + 1e-3 * random.normal(size=shape)


def test_each_bar_is_the_relative_error_of_its_slice():
    golden, test = rounded((3, 7, 120))
    for axis, strip in enumerate(strips_of(golden, test).values()):
        slices = zip(np.moveaxis(golden, axis, 0), np.moveaxis(test, axis, 0), strict=True)
        gaps, norms = np.array([(np.linalg.norm(b - a), np.linalg.norm(a)) for a, b in slices]).T
        floor = np.sqrt(np.median(norms**2)) * (axis == 2)
        assert strip.values == pytest.approx(gaps / np.maximum(norms, floor))


@pytest.mark.parametrize(
    ("shape", "where", "name", "title", "words"),
    [
        ((1, 32, 64), np.s_[:, 17:], "", "token (32)", "from 17 on: "),
        ((1, 32, 64), np.s_[:, 3:9], "", "token (32)", "only 3-8: "),
        ((1, 32, 64), np.s_[:, [2, 20]], "", "token (32)", "only 2,20: "),
        ((2, 8, 16, 16), np.s_[:, 5], "attn", "head (8)", "only 5: "),
        ((2, 8, 16, 16), np.s_[:, 5], "conv", "channel (8)", "only 5: "),
        ((1, 32, 64), np.s_[..., 40:48], "q_proj", "channel (64)", "only head 5 (40-47): "),
        ((1, 32, 64), np.s_[..., 40:48], "mlp", "channel (64)", "only 40-47: "),
        ((40, 30), np.s_[7], "", "axis 0 (40)", "only 7: "),
    ],
)
def test_the_words_name_what_is_off_and_no_other_axis_claims_it(shape, where, name, title, words):
    golden, test = rounded(shape)
    test[where] += 0.1 * np.random.default_rng(1).normal(size=test[where].shape)
    strips = strips_of(golden, test, name)
    assert strips[title].words.startswith(words)
    assert max(strips.values(), key=lambda strip: strip.contrast).title == title


def test_a_second_smaller_fault_is_named_too():
    golden, test = rounded((1, 32, 64))
    test[:, 3] *= 100
    test[:, 20:] *= 1.1
    assert strips_of(golden, test)["token (32)"].words == "most at 3, less from 20 on"


def test_rounding_is_even():
    assert all(strip.words.startswith("even") for strip in strips_of(*rounded((4, 32, 64))).values())


def test_a_huge_token_does_not_hide_a_small_one():
    golden, test = rounded((1, 32, 64))
    golden[:, 0], test[:, 0], test[:, 9] = golden[:, 0] * 1e4, test[:, 0] * 1e4, 0
    assert strips_of(golden, test)["token (32)"].words.startswith("only 9")


def test_masks_of_two_dtypes_are_no_error():
    golden = np.triu(np.full((16, 16), np.finfo("f4").min, "f4"), 1) + np.tril(np.ones((16, 16), "f4"))
    test = np.where(golden < 0, ml_dtypes.finfo("bfloat16").min, golden).astype(ml_dtypes.bfloat16)
    assert {strip.words for strip in strips_of(golden, test).values()} == {"equal"}


@pytest.mark.parametrize("is_lone", [False, True])
def test_a_nan_is_placed(is_lone):
    golden, test = rounded((8, 30))
    test[5] = np.nan
    strips = strips_of(test, None) if is_lone else strips_of(golden, test)
    assert [strip.words for strip in strips.values()] == ["NaN or Inf only 5", "NaN or Inf in each"]


def test_neighbours_share_a_sum_on_a_very_long_axis(monkeypatch):
    monkeypatch.setattr(axis_errors, "MOST_SUMS", 100)
    test = np.ones(1000)
    test[555] = 9
    assert strips_of(np.ones(1000), test)["axis 0 (1,000)"].words == "only 550-559: the rest is equal"


def test_top_tokens_are_found_across_pieces_of_the_vocabulary():
    golden, test = rounded((2, 6, 250))
    test[1, 2, 200] = test[1, 4, 3] = 99
    strip = strips_of(golden, test, logits=True)["top token (12)"]
    assert strip.words == "changes at 2, first at 1,2" and strip.indices(8, golden.shape) == {0: 1, 1: 2}
    assert [side.tolist() for side in strip.sides] == [x.argmax(-1).ravel().tolist() for x in (golden, test)]
