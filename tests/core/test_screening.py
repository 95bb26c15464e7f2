"""Ruling kinds out on a few elements loses none that trying them all would find."""

import math
from dataclasses import replace

import numpy as np
import pytest

from probe_tui.core.explain import elementwise, moves
from probe_tui.core.explain.attempts import explain_arrays
from probe_tui.core.explain.case import Case
from probe_tui.parsers.model.lazy import MemoryArray

SHAPES = [(40,), (9, 12), (1, 30), (30, 1), (2, 7, 16), (3, 1, 5, 8), (5, 4, 3)]


def along(values, axis, chance):
    """A number for each index of an axis."""
    return chance.uniform(1.5, 3, [n if k == axis else 1 for k, n in enumerate(values.shape)])


CHANGES = {
    "scale": lambda x, axis, chance: x * -7,
    "offset": lambda x, axis, chance: x + 2,
    "clipped": lambda x, axis, chance: np.clip(x, -0.5, 1),
    "offset by index": lambda x, axis, chance: x + along(x, axis, chance),
    "factor by column": lambda x, axis, chance: x * along(x, x.ndim - 1, chance),
    "factor by row": lambda x, axis, chance: x * chance.uniform(1.5, 3, (*x.shape[:-1], 1)),
    "rolled": lambda x, axis, chance: np.roll(x, chance.integers(1, 9), axis),
    "shifted": lambda x, axis, chance: x.take(
        np.arange(x.shape[axis]) - (x.shape[axis] - 1) // 2, axis, mode="clip"
    ),
    "permuted": lambda x, axis, chance: chance.permutation(x, axis),
    "masked and scaled": lambda x, axis, chance: x * 3,
}


def case_and_pair(name, seed):
    chance = np.random.default_rng(seed)
    golden = chance.normal(size=SHAPES[seed % len(SHAPES)])
    if "masked" in name:
        golden[golden < -0.5] = -np.inf
    test = CHANGES[name](golden, chance.integers(golden.ndim), chance)
    # Rounding of every size up to the most that fits.
    test = test * (1 + chance.choice([-1, 1], golden.shape) * chance.uniform(0, 0.0105))
    largest = [np.abs(side[np.isfinite(side)]).max() for side in (golden, test)]
    case = Case(0.01, 0.5, largest[0], "float32", 1.0, test_magnitude=largest[1], test_has_zeros=False)
    return case, golden, test


def explained(case, golden, test):
    with np.errstate(invalid="ignore"):
        worst = np.unravel_index(np.nanargmax(np.abs(test - golden)), golden.shape)
    return explain_arrays(MemoryArray(golden), MemoryArray(test), case, worst, 1.0)


@pytest.mark.parametrize("name", CHANGES)
def test_the_same_kind_is_found_without_screening(name):
    found = 0
    for seed in range(42):
        case, *pair = case_and_pair(name, seed)
        screened = explained(case, *pair)
        assert screened == explained(replace(case, test_magnitude=math.inf, test_has_zeros=True), *pair)
        found += screened is not None
    assert found >= 10


def test_noise_is_not_tried_for_kinds_that_take_many_passes(monkeypatch):
    for module, names in (
        (elementwise, ("overflow", "underflow", "scale", "offset", "clipped", "per_line")),
        (moves, ("shifted", "permuted")),
    ):
        for name in names:
            monkeypatch.setattr(module, name, lambda *_, name=name: pytest.fail(f"{name} was tried"))
    golden, noise = np.random.default_rng(0).normal(size=(2, 2, 30, 40))
    case = Case(1e-5, 0.01, 5.0, "float32", 1.0, test_magnitude=5.0, test_has_zeros=False)
    assert explained(case, golden, golden + noise / 100) is None
