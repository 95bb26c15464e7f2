"""A huge pair is measured in parts, on several cores."""

import threading
from contextvars import copy_context

import numpy as np
import pytest

from probe_tui.core.measure import parts
from probe_tui.core.measure.difference import Difference
from probe_tui.core.measure.values import measure
from probe_tui.core.options import Tolerance
from probe_tui.core.table.columns import State
from probe_tui.parsers.containers.reading import StoredArray

SHAPE = (3, 4, 25, 20)


def stored(folder, golden, test, save=np.save, ending="npy"):
    for name, values in (("golden", golden), ("test", test)):
        save(folder / f"{name}.{ending}", values)
    return [StoredArray(str(folder / f"{name}.{ending}")).resolve() for name in ("golden", "test")]


def on_cores(count, *arguments):
    def work():
        parts.cores.set(count)
        return measure(*arguments, chunk=100)

    return copy_context().run(work)


def noisy(dtype):
    chance = np.random.default_rng(0)
    golden = chance.normal(size=SHAPE).astype(np.float16).astype(dtype)
    return golden, (golden + chance.normal(size=SHAPE) / 100).astype(dtype)


def with_nan():
    golden, test = noisy(np.float32)
    test[1, 2, 3, 4] = test[2, 2, 3, 4] = np.nan
    return golden, test


def masked():
    golden, test = noisy(np.float32)
    golden[2, :, 20:], test[2, :, 20:] = np.finfo(np.float32).min, -np.inf
    return golden, test


PAIRS = {
    "fp32": noisy(np.float32),
    "huge fp64": tuple(side * 1e200 for side in noisy(np.float64)),
    "integers with tied gaps": (np.zeros(SHAPE, int), np.arange(6000).reshape(SHAPE) // 2000 % 2 + 2**60),
    "NaN": with_nan(),
    "masked": masked(),
}


@pytest.mark.parametrize("tolerance", [None, Tolerance(0.01, 0)])
@pytest.mark.parametrize("name", PAIRS)
def test_parts_give_the_figures_of_the_whole_on_any_number_of_cores(name, tolerance, tmp_path, monkeypatch):
    arrays = stored(tmp_path, *PAIRS[name])
    whole = on_cores(1, *arrays, tolerance)
    monkeypatch.setattr(parts, "LEAST_PART", 700)
    alone, together = on_cores(1, *arrays, tolerance), on_cores(3, *arrays, tolerance)
    assert alone == {
        name: pytest.approx(value, rel=1e-9, nan_ok=True) if isinstance(value, float) else value
        for name, value in whole.items()
    }
    assert repr(together) == repr(alone)


@pytest.mark.parametrize(
    ("save", "ending", "is_cut"),
    [
        (np.save, "npy", True),
        (np.savez, "npz", True),
        (np.savez_compressed, "npz", False),
        (lambda path, values: np.save(path, np.asfortranarray(values)), "npy", False),
    ],
)
def test_only_bytes_that_lie_in_order_go_to_other_threads(save, ending, is_cut, tmp_path, monkeypatch):
    threads, add = set(), Difference.add
    monkeypatch.setattr(Difference, "add", lambda *it: threads.add(threading.current_thread()) or add(*it))
    monkeypatch.setattr(parts, "LEAST_PART", 700)
    assert on_cores(2, *stored(tmp_path, *PAIRS["fp32"], save, ending))["n_diff"] == 6000
    assert (threading.current_thread() not in threads) == is_cut


def test_damage_in_a_later_part_is_blamed_on_its_side(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "LEAST_PART", 700)
    arrays = stored(tmp_path, *PAIRS["fp32"])
    with (tmp_path / "test.npy").open("r+b") as file:
        file.truncate(20_000)
    found = on_cores(3, *arrays)
    assert (found["state"], found["remark"]) == (State.UNREADABLE, "test: the file is cut short")
