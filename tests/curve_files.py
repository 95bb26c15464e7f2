"""Makes training curves, and writes them in each form. Curves are lists of records with a `step`."""

import json
import struct

import google_crc32c
import numpy as np


def training(steps=60, seed=0):
    """A smooth run, counted from 1."""
    noise = 1 + 0.005 * np.random.default_rng(seed).standard_normal((steps, 2))
    return [
        {
            "step": step,
            "loss": (2 + 2 / step**0.25) * noise[step - 1, 0].item(),
            "grad_norm": 1.5 * noise[step - 1, 1].item(),
            "learning_rate": 1e-3 * (1 - step / (steps + 7)),
            "epoch": step / 50,
        }
        for step in range(1, steps + 1)
    ]


def scaled(records, name, factor, first=0, last=10**9):
    """`factor` may be a function of the step."""
    of = factor if callable(factor) else lambda _: factor
    return [it | {name: it[name] * of(it["step"])} if first <= it["step"] <= last else it for it in records]


def rounded(records, size):
    """As another precision would: off by `size`, to either side in turn."""
    for name in ("loss", "grad_norm"):
        records = scaled(records, name, lambda step: 1 + size * (-1) ** step)
    return records


def as_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_state(records):
    return json.dumps({"global_step": len(records), "log_history": records}, indent=2)


def as_csv(records):
    names = sorted({name for record in records for name in record})
    rows = [names, *([str(record.get(name, "")) for name in names] for record in records)]
    return "".join(",".join(row) + "\n" for row in rows)


def as_trainer_log(records):
    lines = [{name: f"{value:.4g}" for name, value in it.items() if name != "step"} for it in records]
    return "Loading the model\n" + "".join(f"{line}\n" for line in lines)


def as_megatron_log(records):
    return "using world size: 1\n" + "".join(
        f" [2025-01-01 10:00:00] iteration {it['step']:8}/    5000 | consumed samples: {8 * it['step']:12} |"
        f" elapsed time per iteration (ms): {hash(it['loss']) % 999}.5 |"
        f" learning rate: {it['learning_rate']:.6E} |"
        + f" lm loss: {it['loss']:.6E} |"
        * (it["loss"] == it["loss"])
        + f" loss scale: {it.get('scale', 1):.1f} | grad norm: {it['grad_norm']:.3f} |"
        f" number of nan iterations: {it['loss'] != it['loss']:3} |\n"
        for it in records
    )


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def nested(field, content):
    return varint(field << 3 | 2) + varint(len(content)) + content


def scalar(tag, value):
    return nested(1, nested(1, tag.encode()) + b"\x15" + struct.pack("<f", value))


def event(step, content, field=5):
    """One record of an event file. A step of 0 is left out, as protobuf does."""

    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    data = b"\x09" + struct.pack("<d", 1.7e9 + step) + (b"\x10" + varint(step)) * bool(step)
    data += nested(field, content)
    return checked(struct.pack("<Q", len(data))) + checked(data)


def as_events(records):
    return event(0, b"brain.Event:2", field=3) + b"".join(
        event(it["step"], scalar(f"train/{name}", value))
        for it in records
        for name, value in it.items()
        if name != "step"
    )


FORMS = {
    "metrics.jsonl": as_json_lines,
    "trainer_state.json": as_state,
    "metrics.csv": as_csv,
    "events.out.tfevents.1700000000.host.1.0": as_events,
    "train.log": as_trainer_log,
    "megatron.log": as_megatron_log,
}
EVENTS = "events.out.tfevents.1700000000.host.1.0"


def write(path, content):
    """`content` is the file's own, or records to be put into the form that its name has."""
    content = FORMS[path.name](content) if isinstance(content, list) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
