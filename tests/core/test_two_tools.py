"""Two tools' traces pair module by module."""

from pathlib import Path

import numpy as np
import pytest

import probe_tui
from probe_tui.formats import Block, Call, Calls, MemoryArray, Role, Slot, Slots
from probe_tui.parsers.layouts.memory import HeldRun, HeldSource
from probe_tui.parsers.model.calls import MODULE
from probe_tui.parsers.model.lazy import PrintedArray

PATHS = [f"model.layers.{n}.{part}" for n in range(3) for part in ("norm", "mlp")] + ["lm_head"]
VALUES = dict(zip(PATHS, np.random.default_rng(0).normal(size=(7, 1, 9, 32)).astype(np.float32), strict=True))


def run(values, tool="", key="output.0"):
    calls = [Call(path, "Linear", path, path + tool, module=path, traits=MODULE) for path in values]
    arrays = [it if isinstance(it, PrintedArray) else MemoryArray(it) for it in values.values()]
    slots = [
        Slot(f"{tool}{path}", "forward", "", key, array.shape, "float16", call, Role.OUTPUT, array=array)
        for call, (path, array) in enumerate(zip(values, arrays, strict=True))
    ]
    block = Block(0, 0, Slots.of(slots), Calls.of(calls), tool=tool)
    return HeldRun(Path(tool or "reference"), "memory", [HeldSource(0, 0, block, Path(__file__))])


def compare(values, key="output.0"):
    return probe_tui.compare(run(VALUES, key=key), run(values, "server"), jobs=0, cache=False, pair="names")


def corners(values):
    places = np.r_[0:3, 29:35, values.size - 3 : values.size]
    return PrintedArray(values.shape, places, values.reshape(-1)[places].astype(float).round(4), 5e-5)


FORMS = {
    "whole": lambda values: values,
    "flat": lambda values: values[0],
    "last token": lambda values: values[0, -1],
    "printed": corners,
    "flat and printed": lambda values: corners(values[0]),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_tensor_in_the_tool_s_own_form_is_judged(form):
    assert compare({path: form(values) for path, values in VALUES.items()}).passed
    wrong = VALUES | {PATHS[3]: VALUES[PATHS[3]] * 1.1}
    assert compare({path: form(values) for path, values in wrong.items()}).suspects[0].module == PATHS[3]


def test_a_transposed_tensor_is_not_reshaped():
    result = compare(VALUES | {"lm_head": VALUES["lm_head"][0].T})
    assert result.suspects[0].module == "lm_head"
    assert [row.verdict for row in result.filter("lm_head")] == ["shape"]


def test_modules_that_a_tool_never_shows_do_not_fail():
    assert compare({path: values for path, values in VALUES.items() if "norm" not in path}).passed


def test_a_trace_that_breaks_off_fails():
    result = compare({path: VALUES[path] for path in PATHS[:4]})
    assert "the test stops before this module" in result.as_dict()["summary"]


def test_a_pass_says_that_the_end_was_not_seen():
    result = compare({path: VALUES[path] for path in PATHS[:-1]})
    assert result.passed
    assert "the test shows nothing from lm_head on" in result.as_dict()["summary"]


def test_other_names_fail():
    assert not compare({path.replace("layers", "h"): values for path, values in VALUES.items()}).passed


def test_the_model_inside_a_wrapper_pairs():
    result = compare({f"wrapper.{path}": values for path, values in VALUES.items()})
    assert [row.verdict for row in result.filter("")] == ["identical"] * len(PATHS)


def test_a_named_output_meets_the_first():
    assert [row.verdict for row in compare(VALUES, key="output.logits").filter("")] == ["identical"] * 7
