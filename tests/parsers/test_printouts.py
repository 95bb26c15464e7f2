"""The reader of one printed tensor, against what torch and NumPy really print."""

import random

import numpy as np
import pytest

from probe_tui.parsers.errors import DumpError
from probe_tui.parsers.printouts import NoRealValues, read_printout

torch = pytest.importorskip("torch")

VALUES = np.random.default_rng(0).standard_normal(20_000)
SHAPES = [(), (1,), (5,), (300,), (3, 40), (2, 3, 4, 5), (5000,), (1, 8, 400), (7, 6, 9, 10), (0,)]
PRINTERS = {
    "torch": lambda values: str(torch.tensor(values)),
    "parameter": lambda values: repr(torch.nn.Parameter(torch.tensor(values), values.dtype.kind == "f")),
    "str": str,
    "repr": repr,
}


def some(shape, dtype=np.float32, factor=1.0):
    return np.asarray(VALUES[: int(np.prod(shape))].reshape(shape) * factor).astype(dtype)


def assert_reads(text, values):
    printout = read_printout(text).with_shape(values.shape)
    array = printout.array
    assert printout.shape == values.shape
    assert len(array.places) == values.size or "..." in text
    true = values.reshape(-1)[array.places].astype(float)
    assert (np.abs(array.values - true) <= 1.001 * array.slack + np.abs(true) * 1e-7).all()
    return printout


@pytest.mark.parametrize("printer", PRINTERS.values(), ids=PRINTERS)
def test_each_cell_is_in_its_place_and_within_its_rounding(printer):
    for shape in SHAPES:
        for dtype, factor in [
            ("f4", 1),
            ("f4", 1e-7),
            ("f4", 1e9),
            ("f8", 1),
            ("i8", 99),
            ("i1", 9),
            ("?", 1),
        ]:
            values = some(shape, dtype, factor)
            slack = assert_reads(printer(values), values).array.slack
            assert (slack <= 1e-3 * np.abs(values.astype(float)).max(initial=0)).all()


@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("tensor([1., 2.])", "float32"),
        ("tensor([1, 2], device='cuda:0')", "int64"),
        ("tensor([ True, False])", "bool"),
        ("tensor(0.5000, device='cuda:1', dtype=torch.bfloat16,\n  grad_fn=<AddBackward0>)", "bfloat16"),
        ("array([1.5, 2. ])", "float64"),
        ("Array([1.5], dtype=float32)", "float32"),
        ("tf.Tensor(\n[[1. 2.]], shape=(1, 2), dtype=float16)", "float16"),
        ("[1.5 2. ]", "float"),
        ("[1 2]", "int"),
        (str(some((40,), np.float16)), "float16"),
        (str(some((40,))), "float"),
    ],
)
def test_the_dtype(text, dtype):
    assert read_printout(text).dtype == dtype


def test_nan_and_infinities():
    for text in ("tensor([nan, inf, -inf, 1.5000e-07])", "[     nan      inf     -inf  1.5e-07]"):
        np.testing.assert_equal(read_printout(text).array.values, [np.nan, np.inf, -np.inf, 1.5e-7])


def test_dots_hide_the_shape_unless_it_is_stated():
    printout = read_printout("tensor([[1, 2, ..., 8, 9]])")
    assert (printout.shape, printout.array.open_axes) == (None, (1,))
    assert printout.with_shape((1, 4)).shape is None
    assert printout.with_shape((2, 50)).shape is None
    assert printout.with_shape((1, 50)).array.places.tolist() == [0, 1, 48, 49]
    assert read_printout("array([1, ..., 9], shape=(2000,))").shape == (2000,)
    assert read_printout("tensor([], size=(0, 3))").shape == (0, 3)


def test_few_digits_from_numpy_are_exact_unless_many_values_stop_there():
    assert read_printout("[0.5  0.25]").array.resolution < 1e-8
    assert read_printout("tensor([0.50, 0.25])").array.resolution == 0.005
    assert read_printout(np.array2string(some((40,)), precision=2)).array.resolution == 0.005


@pytest.mark.parametrize("text", [str(torch.ones(2, dtype=torch.cfloat)), str(torch.ones(2, device="meta"))])
def test_what_has_no_real_values_is_not_called_damaged(text):
    with pytest.raises(NoRealValues):
        read_printout(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "tensor([1., 2.",
        "tensor([1.]",
        "[[1 2] [3]]",
        "[[1 2] 3]",
        "[1 2]]",
        "[1 ... 2 3]",
        "[1-2]",
        "[1] [2]",
        "[" * 40 + "1" + "]" * 40,
        "[" * 100_000,
    ],
    ids=lambda text: text[:20],
)
def test_a_garbled_printout_is_refused(text):
    with pytest.raises(DumpError):
        read_printout(text)


def test_mangled_text_is_read_or_refused():
    chance = random.Random(0)
    texts = [printer(some(shape)) for printer in PRINTERS.values() for shape in [(), (2, 3), (8, 200)]]
    refused = 0
    for _ in range(3000):
        text = list(chance.choice(texts))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text))
            text[at : at + chance.randint(0, 3)] = [
                chance.choice(["", *"[],. e-9)", "...", "e999", "[]", "nan"])
            ]
        try:
            array = read_printout("".join(text)).array
        except DumpError:
            refused += 1
            continue
        assert (
            len(array.places)
            == len(array.values)
            == array.known(tuple(map(slice, [0] * 9, array.shape))).sum()
        )
    assert 500 < refused < 2900
