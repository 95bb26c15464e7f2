import gzip
import json
import struct

import numpy as np
import pytest
from curve_files import (
    EVENTS,
    FORMS,
    as_csv,
    as_events,
    as_json_lines,
    as_megatron_log,
    as_trainer_log,
    event,
    nested,
    scalar,
    scaled,
    training,
    write,
)

from probe_tui import compare, open_run
from probe_tui.parsers.errors import ProbeError
from probe_tui.parsers.layouts.curves import events
from probe_tui.parsers.layouts.curves.names import quantity_of
from probe_tui.parsers.model.curves import Quantity
from probe_tui.parsers.model.notices import LossNotice

RUN = training(30)
STEPS = list(range(1, 31))


def block_of(path, content=None):
    (source,) = open_run(path if content is None else write(path, content), "curves").sources
    return list(source.read())[-1]


def points(block, key="loss"):
    (curve,) = (it for it in block.curves.curves if it.key == key)
    return dict(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))


def losses(block):
    return [notice for notice in block.notices if isinstance(notice, LossNotice)]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_curves(tmp_path, form):
    assert open_run(write(tmp_path / form, RUN).parent).format == "curves"
    block = block_of(tmp_path)
    for name in ("loss", "grad_norm", "learning_rate"):
        assert points(block, name) == pytest.approx({it["step"]: it[name] for it in RUN}, rel=6e-4)
    assert not block.notices


@pytest.mark.parametrize("form", FORMS)
def test_after_a_resume_the_later_record_counts(tmp_path, form):
    again = scaled(RUN[10:15], "loss", 2)
    block = block_of(tmp_path / form, RUN[:20] + again)
    assert points(block) == pytest.approx({it["step"]: it["loss"] for it in RUN[:10] + again}, rel=6e-4)
    assert "steps 11 to 15 are logged again" in block.notices[0]


@pytest.mark.parametrize("form", FORMS)
def test_a_nan_is_read(tmp_path, form):
    block = block_of(tmp_path / form, scaled(RUN, "loss", float("nan"), 7, 7))
    assert [step for step, loss in points(block).items() if loss != loss] == [7]


@pytest.mark.parametrize(
    ("name", "quantity"),
    [
        *((name, Quantity.LOSS) for name in ("train/loss", "lm loss", "Loss/train", "train_loss_epoch")),
        *((name, Quantity.RATE) for name in ("lr", "lr-AdamW", "learning-rate")),
        *((name, Quantity.NORM) for name in ("grad-norm", "gnorm", "grad_2.0_norm_total")),
        *((name, Quantity.EVALUATION) for name in ("eval/loss", "val_loss", "lm loss validation")),
        ("loss scale", Quantity.LOSS_SCALE),
        *((name, Quantity.OTHER) for name in ("accuracy", "norm", "wps")),
        *(
            (name, None)
            for name in ("loss_time", "lm loss vs samples", "memory(GiB)", "eval_steps_per_second")
        ),
    ],
)
def test_names(name, quantity):
    assert quantity_of(name) == quantity


def test_only_the_trainers_closing_train_loss_is_left_out(tmp_path):
    closing = {"step": 30, "train_loss": 9.0, "train_runtime": 3.0}
    assert "train_loss" in block_of(tmp_path / "trainer_state.json", [*RUN, closing]).curves.skipped
    assert points(block_of(tmp_path / "metrics.csv", "step,train_loss\n0,2.5\n")) == {0: 2.5}


def test_json_lines_of_other_tools(tmp_path):
    text = (
        '{"global_step/max_steps": "5/20", "loss": 2.5, "remaining_time": "8h 8m 1s"}\n'
        "a warning\n"
        '{"iter": 6, "loss": null, "eval": {"loss": 3}}\n'
    )
    block = block_of(tmp_path / "logging.jsonl", text)
    assert (points(block), points(block, "eval_loss"), block.notices) == ({5: 2.5}, {6: 3}, [])


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"Run 7\n\n{text}\n,,,,\n".replace(",", "\t").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: "".join(text.splitlines(keepends=True)[:1] + text.splitlines(keepends=True)[:0:-1]),
    ],
    ids=["decimal commas", "title and tabs", "gzip", "sorted"],
)
def test_csv_as_people_save_it(tmp_path, saved):
    block = block_of(tmp_path / "metrics.csv", saved(as_csv(RUN)))
    assert (points(block), block.notices) == ({it["step"]: it["loss"] for it in RUN}, [])


def test_an_empty_cell_is_no_nan_and_a_word_is_reported(tmp_path):
    block = block_of(tmp_path / "metrics.csv", "step,loss,val_loss\n1,2.0,\n1,,3.0\n2,#NAME?,\n3,1.0,\n")
    assert (points(block), points(block, "eval_loss")) == ({1: 2, 3: 1}, {1: 3})
    assert "line 4: loss is '#NAME?'" in losses(block)[0]


def test_a_csv_from_tensorboards_page_is_named_by_its_file(tmp_path):
    assert points(block_of(tmp_path / "run-a-tag-train_loss.csv", "Wall time,Step,Value\n1.5,3,2.5\n")) == {
        3: 2.5
    }


def test_events_of_every_kind(tmp_path):
    def tensor(tag, dtype, field, content):
        return nested(1, nested(1, tag) + nested(8, bytes([8, dtype]) + nested(field, content)))

    records = [
        event(0, scalar("loss", 4) + scalar("lr", 0.5)),
        event(1, tensor(b"loss", 1, 5, struct.pack("<f", 3))),
        event(1, nested(1, nested(1, b"picture") + nested(4, event(9, scalar("loss", 9)) * 30))),
        event(300, tensor(b"loss", 2, 4, struct.pack("<d", 0.1))),
        event(301, tensor(b"args/text_summary", 7, 8, b'{"seed": 4, "output_dir": "a"}')),
        event(400, scalar("loss", 7)),
        event(350, b"\x08\x01", field=7),  # purge_step
        event(360, scalar("loss", 1)),
    ]
    block = block_of(tmp_path / "renamed", b"".join(records))
    assert (points(block), points(block, "learning_rate")) == ({0: 4, 1: 3, 300: 0.1, 360: 1}, {0: 0.5})
    assert (block.settings, block.notices) == ({"args.seed": "4"}, [])


@pytest.mark.parametrize("chunk", [7, 100, 1000])
def test_records_that_cross_chunks(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(events, "_CHUNK_BYTES", chunk)
    block = block_of(tmp_path / EVENTS, training(150))
    assert (list(points(block)), block.notices) == (list(range(1, 151)), [])


def test_each_curve_of_add_scalars_has_its_folders_name(tmp_path):
    write(tmp_path / EVENTS, as_events([]))
    for folder, value in (("loss_train", 1), ("loss_val", 2)):
        write(tmp_path / folder / EVENTS, event(1, scalar("loss", value)))
    curves = block_of(tmp_path).curves.curves
    assert {it.name: it.values.item() for it in curves} == {"loss_train/loss": 1, "loss_val/loss": 2}


def test_the_trainers_log_gets_its_steps_from_its_closing_record(tmp_path):
    text = as_trainer_log(RUN[4::5])
    assert block_of(tmp_path / "train.log", text).curves.counts_lines
    text += "100%|███| 30/30\r{'train_runtime': 6.0, 'train_steps_per_second': 5.0, 'epoch': 0.6}\n"
    block = block_of(tmp_path / "train.log", text)
    assert (list(points(block)), block.curves.counts_lines) == (STEPS[4::5], False)


def test_lines_are_counted_where_epochs_are_too_coarse(tmp_path):
    run = [it | {"epoch": round(it["step"] / 700, 2)} for it in RUN]
    assert list(points(block_of(tmp_path / "train.log", run))) == STEPS
    assert "too coarse" in losses(block_of(tmp_path / "train.log", run + run[10:]))[0]


def test_megatrons_validation_lines(tmp_path):
    line = " validation loss at iteration 30 | lm loss value: 2.5E+00 | lm loss PPL: 1.2E+01 | \n"
    assert points(block_of(tmp_path / "megatron.log", as_megatron_log(RUN) + line), "eval_lm_loss") == {
        30: 2.5
    }


def test_the_form_that_goes_furthest_is_used(tmp_path):
    for step in (9, 20):
        write(tmp_path / f"checkpoint-{step}/trainer_state.json", RUN[:step])
    assert list(points(block_of(tmp_path))) == STEPS[:20]
    write(tmp_path / "runs/Dec25_15-35-50_host" / EVENTS, RUN)
    assert list(points(block_of(tmp_path))) == STEPS
    assert not losses(block_of(tmp_path))


def test_two_runs_are_never_mixed(tmp_path):
    write(tmp_path / "a/first.jsonl", as_json_lines(RUN))
    write(tmp_path / "a/second.jsonl", as_json_lines(training(30, seed=1)))
    assert "its loss is not that of first.jsonl" in losses(block_of(tmp_path / "a"))[0]
    write(tmp_path / "b/metrics.csv", RUN)
    with pytest.raises(ProbeError, match="several runs; give one of a, b"):
        open_run(tmp_path)


def test_weights_come_before_curves(tmp_path):
    state = write(tmp_path / "checkpoint-30/trainer_state.json", RUN)
    np.save(state.with_name("weight.npy"), [1.0])
    assert open_run(tmp_path).format == "plain"
    assert any("--format curves" in notice for notice in open_run(tmp_path).notices)
    assert list(points(block_of(tmp_path))) == STEPS
    with pytest.raises(ProbeError, match="add --format curves"):
        compare(state, tmp_path, jobs=0)


@pytest.mark.parametrize(
    "text",
    [
        "vpp_stage,name,step,grad_norm\n0,w,1,0.5\n",
        "step,seconds\n1,0.5\n",
        json.dumps({"lr": 0.1, "loss": "mse"}),
        "the loss at this step looks fine\n",
    ],
)
def test_other_text_is_no_curve(tmp_path, text):
    with pytest.raises(ProbeError, match="no dump recognised"):
        open_run(write(tmp_path / "other.csv", text))
