"""Each column has one writer, and a result never changes."""

import numpy as np
import pytest

from probe_tui import compare
from probe_tui.core.table.batch import Batch, BlockRows, updates_from
from probe_tui.core.table.schema import BLAME, JUDGE, MATCH, MEASURE, SCHEMA
from probe_tui.core.table.setup import Setup
from probe_tui.core.table.store import Store


def block_of(*names):
    return BlockRows(Batch.from_rows(MATCH, [{"name": name} for name in names]), Batch(MEASURE, len(names)))


def test_a_snapshot_keeps_its_rows_whatever_the_store_takes_in_later():
    store = Store()
    store.append(block_of("a", "b"))
    store.update(updates_from(MEASURE, {0: {"n_diff": 1 << 60, "remark": "first"}}))
    before = store.snapshot(Setup())
    store.append(block_of("c"))
    store.update(
        updates_from(MEASURE, {row: {"n_diff": (1 << 60) + 1, "remark": "later"} for row in range(3)})
    )
    after = store.snapshot(Setup())
    assert (before.name.values, before.remark.tolist()) == (("", "a", "b"), ["first", ""])
    assert np.isnan(before.n_diff[1]) and before.exact == {(0, "n_diff"): 1 << 60}
    assert (after.name.tolist(), after.remark.tolist()) == (["a", "b", "c"], ["later"] * 3)


def test_a_block_that_fills_the_store_is_shared_until_a_row_changes():
    block, store = block_of(*map(str, range(3000))), Store()
    block.measured.put("n_diff", np.arange(3000))
    given, store.expected_size = block.measured.columns["n_diff"], 3000
    store.append(block)
    assert np.shares_memory(store.snapshot(Setup()).n_diff, given)
    store.update(updates_from(MEASURE, {5: {"n_diff": -1}}))
    store.append(block)
    assert store.snapshot(Setup()).n_diff[[5, 6, 3005]].tolist() == [-1, 6, 5] and given[5] == 5


def test_no_column_of_a_result_can_be_changed(sample_pair):
    table = compare(*sample_pair, jobs=0, steps=0)._scan.results.table
    for name in SCHEMA:
        column = table.column(name)
        with pytest.raises(ValueError, match="read-only"):
            getattr(column, "codes", column)[0] = 0
    with pytest.raises(AttributeError, match="cannot be replaced"):
        table.verdict = np.zeros(len(table))


def test_a_column_is_written_once_and_by_its_writer():
    store = Store()
    store.append(block_of("a"))
    measured = store.snapshot(Setup())
    with pytest.raises(ValueError, match="verdict is written by JUDGE, not by MEASURE"):
        updates_from(MEASURE, {0: {"verdict": 1}})
    with pytest.raises(ValueError, match="written by JUDGE, not by BLAME"):
        measured.with_columns(BLAME, eps=np.ones(1))
    judged = measured.with_columns(JUDGE, eps=np.ones(1))
    with pytest.raises(ValueError, match="written twice"):
        judged.with_columns(JUDGE, eps=np.zeros(1))
    with pytest.raises(LookupError, match="verdict was read before JUDGE wrote it"):
        _ = judged.verdict


@pytest.fixture(scope="module")
def sample_table(sample_pair):
    return compare(*sample_pair, jobs=0)._scan.results.table


@pytest.mark.parametrize("share", [0, 0.001, 0.05, 1])
def test_the_first_row_found_without_sorting_is_the_first_in_cause_order(sample_table, share):
    table = sample_table
    for chosen in np.random.default_rng(0).random((20, len(table))) < share:
        expected = next((row for row in table.order.tolist() if chosen[row]), None)
        assert table.first_in_order(chosen) == expected
