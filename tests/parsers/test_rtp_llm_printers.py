"""Each printer's grammar."""

import numpy as np
import pytest

from probe_tui import open_run

PREFIX = "[2025-07-01 10:00:00.000137] [INFO] [901:951] [RANK 0][192.0.2.10] [Ops.cc:12][print] "


@pytest.fixture
def read(tmp_path):
    def records(*lines):
        (tmp_path / "log").write_text("\n".join(lines) + "\n")
        blocks = list(open_run(tmp_path / "log").sources[0].read())
        assert not blocks[0].notices
        return [record for block in blocks for record in block.slots]

    return records


def cells(record):
    places = zip(*np.unravel_index(record.array.places, record.shape), strict=True)
    return dict(zip(places, record.array.values, strict=True))


@pytest.mark.parametrize("header", ["x[3 1 4]", "x [1 3 4]"])
@pytest.mark.parametrize("label", ["b_0 s_{}", "0 {}"])
def test_plain_axes_follow_the_labels(read, header, label):
    (record,) = read(header, *(f"{label.format(s)} {s}.500 -1.000\n" for s in range(3)))
    assert record.shape == (1, 3, 4)
    assert cells(record)[0, 2, 0] == 2.5
    assert record.array.resolution == 5e-4


def test_other_text_that_ends_in_three_numbers_is_no_tensor(read):
    assert [r.name for r in read("input ids [1 2 3]", "x[1 1 2]", "b_0 s_0 1 2", "done [4 5 6]")] == ["x"]


def test_bsd_keeps_head_and_tail_but_not_their_sums(read):
    (record,) = read(
        "layer_id: 3 attn out [1 1 64]",
        "b_0 s_0 k = 0, value = 1.000000 ......k = 63, value = -2.000000 ",
        "sum1 = -1.000000, square sum2 = 5.000000",
    )
    assert (record.name, record.line, record.array.resolution) == ("layer_3.attn out", 1, 5e-7)
    assert cells(record) == {(0, 0, 0): 1, (0, 0, 63): -2}
    assert not len(record.array.sums)


def test_a_window_into_a_fused_buffer_counts_from_its_start(read):
    (record,) = read("layer_id: 0 v [1 1 96]", "b_0 s_0 k = 64, value = 1.000000 k = 65, value = -nan ")
    assert record.shape == (1, 1, 32)
    assert record.array.places.tolist() == [0, 1]
    assert np.isnan(record.array.values[1])


@pytest.mark.parametrize("dims", ["1 2 8 16", "1 8 2 16"])
def test_heads_follow_positions_whatever_the_header(read, dims):
    rows = [f"b_0 s_{s} h_{h} {s} {h}  ...... 7 8 " for s in range(2) for h in (0, 1, 1, 0)]
    (record,) = read(f"layer_id: 0 q [{dims}]", *rows)
    assert record.shape == (1, 2, 8, 16)
    assert len(cells(record)) == 16
    assert [cells(record)[0, 1, 0, column] for column in (0, 1, 14, 15)] == [1, 0, 7, 8]


def test_scores_and_caches(read):
    scores, cache = read(
        "layer_id: 0 softmax [1 2 3 4]",
        "b_0 h_1 s_2_0 0.750000 ",
        "b_0 h_1 s_2_3 0.250000 ",
        "layer_id: 0 k cache [1 1 1 1 3 2]",
        "i = 0, j = 0, k = 0, x = 0, y = 0",
        "",
        "i = 0, j = 0, k = 0, x = 0, y = 1",
        "0.500000, -inf, ",
    )
    assert cells(scores) == {(0, 1, 2, 0): 0.75, (0, 1, 2, 3): 0.25}
    assert cells(cache) == {(0, 0, 0, 0, 1, 0): 0.5, (0, 0, 0, 0, 1, 1): -np.inf}


@pytest.mark.parametrize("rank", ["0", "(null)"])
def test_rows_that_repeat_their_title(read, rank):
    lines = []
    for row in range(8):
        title = f"layer_id: 0 ln [2 2 9 {row % 2}], rank = {rank}, "
        lines += [
            f"{title}k = 0, value = {row} {title}k = 1, value = 1 ",
            f"{title}sum1 = 1, square sum2 = 1",
        ]
    first, second = read(*lines)
    assert (first.shape, second.line) == ((2, 2, 9), 9)
    assert (cells(first)[1, 0, 0], cells(second)[1, 1, 0]) == (2, 7)


def test_magnitudes_and_bare_values(read):
    magnitudes, values = read(
        "[INFO][FT]               logits size: 6, abs mean: 0.5, abs sum: 3.0, abs max: 2.0, find inf: true",
        "0, 1.500000",
        "1, -2.000000",
    )
    assert (magnitudes.name, magnitudes.shape) == ("abs(logits)", (6,))
    assert (magnitudes.stats.mean, magnitudes.stats.max) == (0.5, 2)
    assert magnitudes.stats.nonfinite
    assert values.array.load().tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("shape", "row", "place"),
    [
        ("50", "i = 49", (49,)),
        ("2 3 50", "[1, 2] k = 49", (1, 2, 49)),
        ("2 1 1 2 50", "[1,0,0,1] y = 0", (1, 0, 0, 1, 0)),
    ],
)
@pytest.mark.parametrize(("sums", "kept"), [("2, square sum2 = 4", []), ("3, square sum2 = 9", [3])])
def test_buffer_sums_are_kept_if_they_cover_the_row(read, shape, row, place, sums, kept):
    (record,) = read(
        f"{PREFIX}Buffer x: shape [{shape}], type: c10::BFloat16",
        f"{PREFIX}Buffer x : {row} value = 2 ......  sum1 = {sums}",
    )
    assert (record.dtype, cells(record), record.array.sums.tolist()) == ("bfloat16", {place: 2}, kept)


def test_sums_alone_samples_and_skipped_buffers(read):
    sums, sample, skipped = read(
        f"{PREFIX}Buffer x: shape [2 64], type: int",
        f"{PREFIX}Buffer x : [1] sum1 = 1e-05, square sum2 = 4",
        f"{PREFIX}[BufferSample] y (Shape: [5, 64], total: 320): 1 2 3",
        f"{PREFIX}skip QBuffer [w]: quantized",
    )
    assert (sums.dtype, sums.array.sum_rows.tolist(), sums.array.sums.tolist()) == ("int32", [1], [1e-5])
    assert (sample.name, sample.array.values.tolist()) == ("y (sample of 320)", [1, 2, 3])
    assert (skipped.name, skipped.array, skipped.problem) == ("w", None, "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 1\n 2\n[ CPUHalfType{2} ]", [1, 2]),
        ("1.5\n[ CPUHalfType{} ]", 1.5),
        ("0.001 *\n 1.0000 -2.0000\n[ CUDAHalfType{1,2} ]", [[0.001, -0.002]]),
        ("(1,.,.) = \n 1 2\n\n(2,.,.) = \n 3 4\n[ CPUHalfType{2,1,2} ]", [[[1, 2]], [[3, 4]]]),
        ("Columns 1 to 2-1 2\n 4 5\n\nColumns 3 to 3 3\n 6\n[ CPUHalfType{2,3} ]", [[-1, 2, 3], [4, 5, 6]]),
        (
            "Columns 1 to 20.01 *\n 1 2\n\nColumns 3 to 30.01 *\n 3\n[ CPUHalfType{1,3} ]",
            [[0.01, 0.02, 0.03]],
        ),
    ],
)
def test_libtorch_prints(read, text, expected):
    (record,) = read(f"{PREFIX}Buffer x : {text}")
    assert (record.dtype, record.shape) == ("float16", np.shape(expected))
    np.testing.assert_allclose(record.array.load(), expected)


def test_a_libtorch_print_that_breaks_off_is_unreadable(read):
    broken, whole = read(f"{PREFIX}Tensor x :  1 2", f"{PREFIX}Tensor y :  1\n[ CPUFloatType{{1}} ]")
    assert "break off" in broken.problem
    assert not whole.problem


def test_an_absurd_shape_costs_one_tensor(read):
    huge, small = read("x[99999999999 99999999999 9]", "b_0 s_0 1 2", "y[1 1 2]", "b_0 s_0 1 2")
    assert "declared shape" in huge.problem
    assert not small.problem
