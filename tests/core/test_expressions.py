"""Expressions give what NumPy would, and nothing in them is run."""

import ml_dtypes
import numpy as np
import pytest

from probe_tui import ProbeError
from probe_tui.core.views.expressions import apply_expression
from probe_tui.parsers.model.lazy import MemoryArray, PrintedArray

GOLDEN = np.arange(24.0).reshape(2, 3, 4) + 1
TEST = np.sin(GOLDEN)


def sides(text, golden=GOLDEN, test=TEST):
    return [side.load() for side in apply_expression(text, MemoryArray(golden), MemoryArray(test))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("test.T", TEST.T),
        ("-test * 2 + 1 / 4", -TEST * 2 + 0.25),
        ("test * 2 ** -0.5", TEST * 2**-0.5),
        ("abs(test - golden) / sqrt(golden)", abs(TEST - GOLDEN) / np.sqrt(GOLDEN)),
        ("test - test[:, :1]", TEST - TEST[:, :1]),
        ("test[..., ::-1]", TEST[..., ::-1]),
        ("test.reshape(-1, 4)[1, None, 1::2]", TEST.reshape(-1, 4)[1, None, 1::2]),
        ("test.permute(2, 0, 1)", TEST.transpose(2, 0, 1)),
        ("test.transpose(-1, 1)", TEST.swapaxes(-1, 1)),
        ("test.roll(1, -1).flip(0)", np.roll(TEST, 1, -1)[::-1]),
        ("test[None].squeeze().flatten()", TEST.ravel()),
        ("test.to(bf16)", TEST.astype(ml_dtypes.bfloat16)),
    ],
)
def test_an_expression_replaces_the_test(text, expected):
    golden, test = sides(text)
    assert np.array_equal(golden, GOLDEN) and test.dtype == expected.dtype
    assert test.shape == expected.shape and np.allclose(test.astype(float), expected.astype(float))


def test_golden_alone_replaces_golden_and_an_equals_sign_gives_both():
    assert list(map(np.ndarray.tolist, sides("golden * 2"))) == [(GOLDEN * 2).tolist(), TEST.tolist()]
    for text in ("golden[1:] = test[:-1]", "test[:-1] == golden[1:]"):
        assert list(map(np.ndarray.tolist, sides(text))) == [GOLDEN[1:].tolist(), TEST[:-1].tolist()]


def test_a_slice_cuts_both_sides_only_if_they_had_one_shape():
    assert np.array_equal(sides("test[:, :2]")[0], GOLDEN[:, :2])
    assert np.array_equal(sides("test[:, 1:]", golden=GOLDEN[:, :2])[0], GOLDEN[:, :2])


def test_narrow_types_do_not_overflow():
    assert sides("test * 4", np.int8([1]), np.int8([100]))[1].tolist() == [400]
    assert sides("test * 4", np.float16([1]), np.float16([6e4]))[1].tolist() == [240000]


def test_printed_cells_stay_printed():
    log = PrintedArray((2, 3), np.array([0, 5]), np.array([1.0, 2.0]))
    test = apply_expression("test.T * 2", log, log)[1].printed
    assert (test.shape, test.places.tolist(), test.values.tolist()) == ((3, 2), [0, 5], [2, 4])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os').system('touch ran')", "not understood"),
        ("test.__class__", "not understood"),
        ("[x for x in test]", "not understood"),
        ("test.tofile('ran')", "not understood"),
        ("test * -True", "not understood"),
        ("test[", "no expression"),
        ("9**9**9**9", "plain number"),
        ("test[5]", "no index 5"),
        ("test[3:]", "leaves nothing"),
        ("test[0, 0, 0, 0]", "too many indices"),
        ("test[0.5]", "no whole number"),
        ("test.reshape(5, 5)", "cannot be seen as"),
        ("test.permute(0, 0, 1)", "for example .permute(2, 1, 0)"),
        ("test + test.T", "do not fit"),
        ("test.to(int8)", "cannot round"),
        ("test" + "+1" * 200, "at most"),
    ],
)
def test_what_is_not_understood_is_refused_with_its_cause(text, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ProbeError) as refusal:
        sides(text)
    assert cause in str(refusal.value) and not list(tmp_path.iterdir())
