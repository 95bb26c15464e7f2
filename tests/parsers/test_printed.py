"""Logs of `print(name, tensor)`: the names in them, and how they compare."""

import random

import numpy as np
import pytest
from damage import DAMAGES, SAMPLE_FOLDER, damaged

import probe_tui
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.layouts.printed import FORMAT
from probe_tui.parsers.registry import open_run

torch = pytest.importorskip("torch")

RANDOM = torch.Generator().manual_seed(0)
BIG, SMALL = torch.randn(1, 9, 200, generator=RANDOM), torch.randn(2, 3, generator=RANDOM)
TENSORS = {name: torch.randn(1, 9, 200, generator=RANDOM) for name in ("embed", "attn", "mlp", "head")}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def log(tensors, form="{} {}".format):
    return "".join(form(name, tensor) + "\n" for name, tensor in tensors.items())


def blocks(path):
    return [block for source in FORMAT.find_run(path).sources for block in source.read()]


def slots(tmp_path, text):
    (block,) = blocks(write(tmp_path / "run.log", text + "\n"))
    assert not any(slot.problem for slot in block.slots)
    return list(block.slots)


def compare(*paths, **options):
    return probe_tui.compare(*paths, jobs=0, cache=False, **options)


def compare_logs(tmp_path, golden, test, **options):
    return compare(write(tmp_path / "a.log", golden), write(tmp_path / "b.log", test), **options)


@pytest.mark.parametrize(
    "label",
    [
        "h.0 ",
        "h.0: ",
        "h.0 = ",
        "h.0=",
        "h.0 -> ",
        "h.0:\n",
        "h.0\n",
        "h.0:\n ",
        "==== h.0 ====\n",
        ">>> h.0 ",
        "[h.0] ",
        "[DEBUG] h.0: ",
        "\x1b[32mh.0\x1b[0m ",
        "h.0 Parameter containing:\n",
        "INFO:root:h.0 ",
        "h.0:\nParameter containing:\n",
        "2026-01-02 03:04:05,678 - my.model - INFO - h.0: ",
        "2026-01-02 03:04:05,678 - INFO - model - h.0: ",
        "[2026-01-02 03:04:05] [INFO] [model.py:12:forward] h.0 ",
        "2026-01-02 03:04:05.678 | INFO     | __main__:forward:12 - h.0 ",
        "I0102 03:04:05.678 4242 model.py:12] h.0 ",
        "(Worker pid=4242) INFO 01-02 03:04:05 [llama.py:12] h.0 ",
        "[2026-01-02 03:04:05 TP0] h.0 ",
        "[rank 0] h.0 ",
        "rank=0, h.0: ",
        " 10%|#  | 1/10 [00:01<00:09,  1.00it/s]h.0 ",
        "h.0 mean=0.123 std=1.5e-03 ",
        "h.0 torch.float32 cuda:0 ",
    ],
)
@pytest.mark.parametrize("tensor", [BIG, BIG.numpy()], ids=["torch", "numpy"])
def test_the_name_is_what_the_program_called_it(tmp_path, label, tensor):
    (slot,) = slots(tmp_path, f"loading took 3.25 s\n{label}{tensor}")
    assert (slot.name, slot.shape, len(slot.array.places)) == ("h.0", None, 36)


@pytest.mark.parametrize(
    "text",
    [
        f"x {BIG.shape} {BIG}",
        f"x {BIG} {BIG.shape}",
        f"x: shape={tuple(BIG.shape)}, dtype={BIG.dtype}, value={BIG}",
        f"x {list(BIG.shape)} {BIG}",
        f"x shape: {BIG.shape}\n{BIG}",
        f"x.shape={BIG.shape}\nx={BIG}",
        f"x {BIG}\nx {BIG.shape}",
        f"x {BIG.numpy().shape} {BIG.numpy()}",
        f"x ({BIG.shape}): {BIG}",
        f"x {BIG.numpy()} {BIG.numpy().shape} float32",
        f"{BIG.shape} x {BIG}",
    ],
    ids=range(11),
)
def test_a_shape_beside_it_is_taken(tmp_path, text):
    assert [(slot.name, slot.shape) for slot in slots(tmp_path, text)] == [("x", (1, 9, 200))]


def test_the_shape_of_another_tensor_is_not(tmp_path):
    assert slots(tmp_path, f"x {BIG.shape} {BIG[0]}")[0].shape is None


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (f"q {SMALL} k {BIG} v {SMALL}", ["q", "k", "v"]),
        (f"out {(SMALL, BIG, SMALL)}", ["out", "out.1", "out.2"]),
        (f"batch {dict(ids=SMALL, mask=BIG)}", ["batch.ids", "batch.mask"]),  # noqa: C408
        (f"out Output(loss=None, logits={SMALL}, hidden={SMALL})", ["out.logits", "out.hidden"]),
        (f"w DTensor(local_tensor={SMALL}, placements=(Shard(dim=0),))", ["w"]),
        (f"x {SMALL}\nx {SMALL}\ny {SMALL}\nx {SMALL}", ["x", "x#2", "y", "x#3"]),
        (f"took 1.5 s\n{SMALL}\n{SMALL}", ["tensor", "tensor#2"]),
        (f"0: {SMALL}\n1: {SMALL}", ["0", "1"]),
        (
            f"x[0, :3]={SMALL[0]}\nlora_rank=8 {SMALL}\n[layer 3] y {SMALL}",
            ["x[0, :3]", "lora_rank=8", "[layer 3] y"],
        ),
        (f"x {SMALL.tolist()}\nids [5, 9, 33]\nloss {SMALL.sum()!r}", ["x", "ids", "loss"]),
        (
            f"[42] up\nArgs(betas=[0.9, 0.99])\nshape [1, 9]\n y = torch.tensor([1.0])\n[1/9] x {SMALL}",
            ["[1/9] x"],
        ),
    ],
    ids=range(11),
)
def test_the_names_of_several(tmp_path, text, names):
    assert [slot.name for slot in slots(tmp_path, text)] == names


def test_a_warning_inside_a_tensor_costs_nothing(tmp_path):
    lines = f"x {BIG}".splitlines()
    lines[2:2] = ["model.py:3: UserWarning: slow [1]", "  warnings.warn(", "100%|###| 3/3 [00:01<00:00]"]
    assert len(slots(tmp_path, "\n".join(lines))[0].array.places) == 36


@pytest.mark.parametrize(
    "prefix", ["[default{}]:", "[rank{}]: ", "{}: ", "[1,{}]<stdout>:", "12:00:00 [rank {}] "]
)
def test_the_lines_of_ranks_are_told_apart(tmp_path, prefix):
    lines = [[prefix.format(rank) + it for it in f"x {BIG + rank}".splitlines(True)] for rank in (0, 1)]
    text = "\n".join(line.rstrip() for pair in zip(*lines, strict=True) for line in pair)
    found = [
        (it.rank, it.slots[0].name, it.slots[0].array.values[0]) for it in blocks(write(tmp_path / "a", text))
    ]
    assert found == [(rank, "x", pytest.approx(BIG[0, 0, 0].item() + rank, abs=1e-4)) for rank in (0, 1)]


def test_a_rank_that_only_the_first_line_names(tmp_path):
    text = "".join(f"[rank {rank}] x:\n{BIG}\n[rank {rank}] y {BIG}\n" for rank in (1, 0))
    found = [(it.rank, it.slots.name.tolist()) for it in blocks(write(tmp_path / "a", text))]
    assert found == [(0, ["x", "y"]), (1, ["x", "y"])]


@pytest.mark.parametrize(
    "file", ["rank{}.log", "rank_{}/out.txt", "none_x7/attempt_0/{}/stdout.log", "workerlog.{}"]
)
def test_a_folder_with_a_log_for_each_rank(tmp_path, file):
    golden = "".join(f"[rank{rank}]: {it}" for rank in (0, 1) for it in log(TENSORS).splitlines(True))
    for rank in (0, 1):
        write(tmp_path / "b" / file.format(rank), log(TENSORS | {"mlp": TENSORS["mlp"] + rank}))
    result = compare(write(tmp_path / "a.log", golden), tmp_path / "b")
    assert [(row.rank, row.name) for row in result.filter("failing")] == [(1, "mlp")]


def test_a_file_for_each_tensor_meets_arrays_of_those_names(tmp_path):
    for name, tensor in TENSORS.items():
        write(tmp_path / "a" / f"{name}.txt", str(tensor))
    np.savez(tmp_path / "b.npz", **TENSORS)
    assert compare(tmp_path / "a", tmp_path / "b.npz").passed


FORMS = {
    "torch": "{} {}".format,
    "small": lambda name, tensor: f"{name} {tensor[0, :2, :5]}",
    "numpy": lambda name, tensor: f"{name} {tensor.numpy()}",
    "repr": lambda name, tensor: f"{name} {tensor.numpy()!r}",
    "three digits": lambda name, tensor: (
        f"{name} {np.array2string(tensor.numpy(), precision=3, edgeitems=4)}"
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("size", [1, 1e-6, 1e5])
def test_printing_is_no_error_but_one_percent_is(tmp_path, form, size):
    golden = {name: tensor * size for name, tensor in TENSORS.items()}
    test = {name: tensor * (1 + 1e-6) for name, tensor in golden.items()}
    first = FORMS["small" if form is FORMS["small"] else "torch"]
    result = compare_logs(tmp_path, log(golden, first), log(test, form))
    assert result.passed
    assert "judged by printed samples" in result.as_dict()["summary"]
    result = compare_logs(tmp_path, log(golden, first), log(test | {"mlp": test["mlp"] * 1.01}, form))
    assert [row.name for row in result.filter("failing")] == ["mlp"]


def test_a_tolerance_allows_for_printing_too(tmp_path):
    np.savez(tmp_path / "a.npz", **TENSORS)
    assert compare(tmp_path / "a.npz", write(tmp_path / "b.log", log(TENSORS)), rtol=1e-6, atol=0).passed


def test_values_that_were_widened_from_bf16_are_judged_as_that(tmp_path):
    test = {name: tensor.bfloat16().float() for name, tensor in TENSORS.items()}
    assert compare_logs(tmp_path, log(TENSORS), log(test)).passed
    assert not compare_logs(tmp_path, log(TENSORS), log({k: v * 1.003 for k, v in TENSORS.items()})).passed


def test_a_mask_hides_no_error_and_is_none(tmp_path):
    def masked(tensor, dtype):
        return f"scores {tensor.to(dtype).masked_fill(SMALL < 0, torch.finfo(dtype).min)}"

    golden = masked(SMALL, torch.float32)
    assert compare_logs(tmp_path, golden, masked(SMALL, torch.float16)).passed
    assert not compare_logs(tmp_path, golden, masked(SMALL * 1.01, torch.float32)).passed


def test_a_hidden_shape_is_not_invented(tmp_path):
    test = BIG.clone()
    test[0, 1, -2] += 1
    (row,) = compare_logs(tmp_path, f"x {BIG}", f"x {test}").filter("")
    assert not row.golden_shape
    assert "printed as [1,…,…]" in row.note
    assert row.worst_index == "[0,1,-2]"
    (row,) = compare_logs(tmp_path, f"x {BIG}", f"x {BIG[0]}").filter("")
    assert row.verdict == "shape"
    assert "shape [1,…,…] → […,…]" in row.note


def test_logits_need_no_shape(tmp_path):
    assert compare_logs(tmp_path, f"logits {BIG}", f"logits {BIG * 2}").suspects[0].name == "logits"


def test_arrays_supply_the_shape(tmp_path):
    for name, tensor in TENSORS.items():
        np.save(tmp_path / f"{name}.npy", tensor + (name == "mlp"))
    result = compare(write(tmp_path / "logs/a.log", log(TENSORS)), tmp_path)
    assert [row.name for row in result.filter("failing")] == ["mlp"]
    assert {row.golden_shape for row in result.filter("")} == {"[1,9,200]"}


def test_against_a_recording(tmp_path):
    torch.manual_seed(0)
    model = torch.nn.ModuleDict({name: torch.nn.Linear(200, 200) for name in TENSORS})
    model = torch.nn.Sequential(*model.values())
    with torch.no_grad(), probe_tui.record(model, tmp_path / "golden"):
        model(BIG)

    def printed():
        lines, x = [], BIG
        for name, layer in model.named_children():
            lines += [f"{name}.input: {x}", f"{name} output: {(x := layer(x))}"]
        return write(tmp_path / "test.log", "\n".join(lines))

    result = compare(tmp_path / "golden", printed())
    assert result.passed
    assert result.as_dict()["counts"]["close"] == 8
    model[2].bias.data += 0.01
    assert compare(tmp_path / "golden", printed()).suspects[0].module == "2"


def test_curves_and_arrays_come_first_and_the_log_is_mentioned(tmp_path):
    steps = "".join(f"{{'loss': {3 - step / 10}, 'epoch': {step / 10}}}\n" for step in range(1, 9))
    path = write(tmp_path / "train.log", steps + log(TENSORS))
    assert open_run(path).format == "curves"
    assert "--format printed" in open_run(path).notices[0]
    assert open_run(path, "printed").format == "printed"
    np.save(tmp_path / "x.npy", BIG)
    assert open_run(tmp_path).format == "plain"


@pytest.mark.parametrize(
    "text", ["gpus [0, 1, 2]\nlr [0.1, 0.01]\n", "x = np.array([1.0, 2.0])\n", "[ 1.5] boot\n"]
)
def test_other_text_is_not_claimed(tmp_path, text):
    with pytest.raises(ProbeError, match="no dump recognised"):
        open_run(write(tmp_path / "a.log", text))


def test_a_log_cut_anywhere_fails_and_keeps_the_tensors_before(tmp_path):
    text = log(TENSORS)
    for end in range(text.index("head"), len(text) - 1, 83):
        result = compare_logs(tmp_path, text, text[:end])
        assert [row.verdict for row in result.filter("")][:3] == ["identical"] * 3
        assert [row.name for row in result.filter("failing")] == ["head"]


def test_a_lost_line_never_passes(tmp_path):
    lines = log(TENSORS).splitlines(True)
    for at in range(len(lines) // 4):
        assert not compare_logs(tmp_path, "".join(lines), "".join(lines[:at] + lines[at + 1 :])).passed


def test_damage_never_crashes(tmp_path):
    golden, chance = write(tmp_path / "golden.log", log(TENSORS)), random.Random(0)
    test = write(tmp_path / "test/run.log", log(TENSORS))
    for damage in (*DAMAGES, *["cut", "flipped"] * 10):
        with damaged(test, damage, chance):
            try:
                result = compare(golden, test.parent)
            except ProbeError as error:
                assert "no dump recognised" in str(error)
                continue
        assert not any("Error" in row.note for row in result.filter("")), damage
        assert not result.passed or damage == "flipped"


def test_shuffled_pieces_of_logs_are_read_without_a_crash(tmp_path):
    chance = random.Random(0)
    pieces = [
        *f"x {BIG.shape} {BIG} y {SMALL.numpy()}".split(" "),
        "\n",
        "\n",
        "tensor(",
        "[rank1]:",
        "(",
        "{'a':",
    ]
    for _ in range(100):
        text = f"x {SMALL}\n" + " ".join(chance.choices(pieces, k=60))
        assert blocks(write(tmp_path / "a.log", text))[0].slots[0].shape == (2, 3)


@pytest.mark.parametrize(
    "piece", ["[", "[1 ", " [1, a", "tensor(", "tensor(1) ", "(", "INFO ", "1.", " ", "[1] "]
)
def test_a_long_line_takes_no_longer_than_its_length(tmp_path, piece):
    text = f"x {SMALL}\n{piece * 3000} y {SMALL}\n"
    assert blocks(write(tmp_path / "a.log", text))[0].slots[0].name == "x"


def test_the_sample():
    result = compare(SAMPLE_FOLDER / "printed/golden", SAMPLE_FOLDER / "printed/test")
    assert result.suspects[0].name == "blocks.1.norm"
