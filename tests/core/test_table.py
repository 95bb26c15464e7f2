"""Filtering, sorting and counting."""

import math
from dataclasses import replace

import numpy as np
import pytest
from builders import write_arrays

from probe_tui import open_run
from probe_tui.core.engine.scan import Scan
from probe_tui.core.options import Options
from probe_tui.core.query.cells import cells
from probe_tui.core.query.filter import FilterError, parse_filter
from probe_tui.core.query.selection import Scope, Selection, next_in_order
from probe_tui.core.report.summary import json_report
from probe_tui.core.table.batch import Batch
from probe_tui.core.table.columns import COLUMNS, Verdict
from probe_tui.core.table.schema import EXPLAIN, MEASURE, SCHEMA
from probe_tui.core.table.table import Table

ALL = ["Attn.weight", "layer_2", "layer_10", "a b[0]", "ids"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    paths = ["step0/Attn.weight", "step0/layer_2", "step0/layer_10", "step1/a b[0]", "step10/ids"]
    sides = {
        "golden": [[1.0], [1.0], [1.0], [1.0], [1, 2]],
        "test": [[1.0], [1.5], [3.0], [math.nan], [1, 2]],
    }
    runs = [
        open_run(write_arrays(folder / side, dict(zip(paths, sides[side], strict=True)))) for side in sides
    ]
    return Scan(*runs, Options(jobs=0)).start().wait()


def shown(results, **choices):
    return cells(results.table, "name", Selection(**choices).rows(results.table))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ALL),
        ("attn", ["Attn.weight"]),
        ("name:*.weight", ["Attn.weight"]),
        ("name:layer", []),
        (r"/layer_\d$/", ["layer_2"]),
        ('"a b"', ["a b[0]"]),
        ("name:*[0]", ["a b[0]"]),
        ("failing !layer", ["a b[0]"]),
        ("failing:false", ["Attn.weight", "ids"]),
        ("verdict:nonfinite,identical", ["Attn.weight", "a b[0]", "ids"]),
        ("verdict!=identical step:0", ["layer_2", "layer_10"]),
        ("step:1-", ["a b[0]", "ids"]),
        ("rank:0", []),
        ('rank:""', ALL),
        ("rel_l2>0.5", ["layer_10"]),
        ("rel_l2>=50% rel_l2<1", ["layer_2"]),
        ("test_dtype:int*", ["ids"]),
        ("golden_shape:[2]", ["ids"]),
        ("note:*NaN*", ["a b[0]"]),
        ("__import__('os')", []),
    ],
)
def test_filters(results, text, names):
    assert shown(results, filter=parse_filter(text)) == names


@pytest.mark.parametrize(
    ("term", "hint"),
    [
        ("rel_12>1", "did you mean rel_l2"),
        ("verdict:bad", "choose from identical"),
        ("rel_l2>big", "not a number"),
        ("name>3", "not a number"),
        ("step:3-1", "backwards"),
        ("failing:maybe", "true or false"),
        ("name:", "a value must follow"),
        ("/(/", "bad regular expression"),
        (">", "without spaces"),
        ("!", "needs a term"),
        ('"', "never closed"),
    ],
)
def test_a_bad_term_is_explained_and_located(term, hint):
    with pytest.raises(FilterError, match=hint) as caught:
        parse_filter(f"attn {term}")
    assert (caught.value.start, caught.value.end) == (5, 5 + len(term))


def test_sorting_puts_empty_cells_last_and_keeps_ties_in_cause_order(results):
    assert shown(results, sort="rel_l2") == ["Attn.weight", "ids", "layer_2", "layer_10", "a b[0]"]
    assert shown(results, sort="rel_l2", descending=True) == [
        "layer_10",
        "layer_2",
        "Attn.weight",
        "ids",
        "a b[0]",
    ]


def test_names_sort_by_their_numbers(results):
    assert shown(results, sort="name", descending=True)[:2] == ["layer_10", "layer_2"]


@pytest.mark.parametrize("column", COLUMNS)
def test_every_column_sorts_any_number_of_rows(results, column):
    assert sorted(shown(results, sort=column)) == sorted(ALL)
    assert shown(results, sort=column, scope=Scope(step=5)) == []


def test_each_tally_counts_the_rows_of_its_scope(results):
    assert [scope.step for scope in results.tallies if scope.rank is None] == [None, 0, 1, 10]
    for scope, tally in results.tallies.items():
        assert tally.total == len(shown(results, scope=scope))
        assert tally.failing == len(shown(results, scope=scope, failing_only=True))
    worst = [results.tallies[Scope(step)].worst for step in (0, 1, 10)]
    assert worst == [Verdict.DIFFERS, Verdict.NONFINITE, Verdict.IDENTICAL]


def test_the_next_failure_wraps_around(results):
    first, second, last = rows = results.distinct_failing
    assert [next_in_order(results.table, rows, at) for at in (None, first, last)] == [first, second, first]
    assert next_in_order(results.table, rows, first, backwards=True) == last


def test_explanations_can_be_added_to_rows_that_were_judged_without_them(tmp_path):
    golden = np.linspace(1, 2, 64)
    sides = {"golden": golden, "test": 2 * golden}
    runs = [open_run(write_arrays(tmp_path / side, {"x": values})) for side, values in sides.items()]
    results = Scan(*runs, Options(jobs=0)).start().wait()
    contents = results.table._contents
    plain = {name: it for name, it in contents.columns.items() if SCHEMA[name].writer is not EXPLAIN}
    table = Table(replace(contents, columns=plain))
    before = replace(results, diagnosis=replace(results.diagnosis, table=table))
    assert json_report(before) != json_report(results)
    assert json_report(before.with_explanations(results.table)) == json_report(results)


def test_batches_share_only_the_columns_that_have_the_same_bits():
    first, second = Batch(MEASURE, 2), Batch(MEASURE, 2)
    first.put_all(test_nan=np.array([0, math.nan]), test_min=np.array([0.0, 1]))
    second.put_all(test_nan=np.array([0, math.nan]), test_min=np.array([-0.0, 1]), test_max=np.ones(2))
    second.share_columns(first)
    assert [name for name, it in second.columns.items() if it is first.columns.get(name)] == ["test_nan"]
