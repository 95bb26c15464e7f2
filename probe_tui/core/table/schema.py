"""Every stored column, with its type and its writer. A row is one tensor or argument, on both sides."""

import numpy as np

from probe_tui.core.table.column_types import Column, Columns, NumberColumn, TextColumn, Writer, figure, flag
from probe_tui.core.table.columns import SIDES

MATCH, MEASURE, STORE, JUDGE, BLAME, EXPLAIN = Writer


class SideColumns(Columns):
    """Those that golden and the test each have. They are stored as `golden_min`, `test_min` and so on."""

    present = flag(MATCH)
    # Where it lies in the dump. The parts recur, and the whole does not.
    folder = TextColumn(MATCH)
    file = TextColumn(MATCH)
    line = NumberColumn(MATCH, np.int32, 0)
    stack = TextColumn(MATCH)
    tensor = NumberColumn(MATCH, np.int32, -1)  # the recorder's own number for it, within its block

    shape = TextColumn(MEASURE)
    dtype = TextColumn(MEASURE)
    holds = TextColumn(MEASURE)  # a narrower float type, if its values were widened from one
    text = TextColumn(MEASURE)  # a scalar's value, or a checksum
    min = figure(MEASURE)
    max = figure(MEASURE)
    mean = figure(MEASURE)
    norm = figure(MEASURE)
    nan = figure(MEASURE)
    inf = figure(MEASURE)
    zero = figure(MEASURE)
    nonfinite = NumberColumn(MEASURE, np.uint8, 0)  # HAS_NAN and the like
    lone_keys = figure(MEASURE)  # of a keyed table: those that the other side lacks

    has_unexpected_nonfinite = NumberColumn(JUDGE, np.bool_, None)  # the -inf of a mask is expected
    ranks_disagree = flag(JUDGE)  # about a tensor that all of them should hold


class MeasuredColumns(Columns):
    """What the workers report. None of it depends on a default budget."""

    step = NumberColumn(MATCH, np.int64, -1)
    rank = NumberColumn(MATCH, np.int64, -1)
    stage = NumberColumn(MATCH, np.int32, 0)
    category = TextColumn(MATCH)
    name = TextColumn(MATCH)
    test_name = TextColumn(MATCH)
    role = NumberColumn(MATCH, np.uint8, 0)
    part = NumberColumn(MATCH, np.uint8, 0)
    gradient = flag(MATCH)
    scalar = flag(MATCH)  # a plain value, not a tensor
    excused = flag(MATCH)  # healthy runs can lack a partner here, or differ
    arbitrary = flag(MATCH)  # its values may mean nothing, as those of uninitialised memory
    other_op = flag(MATCH)  # the sides are the results of different ops on one input
    scale = NumberColumn(MATCH, np.float64, 1.0)  # what test / golden should be: a gradient's loss scale
    hidden_level = NumberColumn(MATCH, np.int8, 0)  # the coarsest precision before it that --category hid
    expected_error = NumberColumn(MATCH, np.float32, 0)  # the larger of the two slots'
    # How it was paired.
    paired_by = NumberColumn(MATCH, np.uint8, 0)
    layout = TextColumn(MATCH)
    rule = TextColumn(MATCH)  # the line of a mapping file that would pair it again
    padded = NumberColumn(MATCH, np.int32, 0)  # positions that an attention mask hides, which are left out
    rerouted = NumberColumn(MATCH, np.int32, 0)  # tokens that a near-tie sent to other experts before it
    rerouted_share = NumberColumn(MATCH, np.float32, 0)
    lacks_rerouted = flag(MATCH)  # they are left out
    joined_ranks = NumberColumn(MATCH, np.int32, 1)  # of the test
    micro_batches = NumberColumn(MATCH, np.int32, 1)  # likewise, on each rank
    is_port = flag(MATCH)  # its block was paired by values
    of_two_tools = flag(MATCH)  # each shows other calls, so one without a partner tells nothing
    is_guess = flag(MATCH)  # neither its values nor those of other layers confirm the pair
    is_misfit = flag(MATCH)  # its layout is a fault
    reference_rank = NumberColumn(MATCH, np.int32, -1)  # with --replicas: the rank that stands as golden
    # As on the block.
    ordered = flag(MATCH)
    replicated = flag(MATCH)
    starting = flag(MATCH)
    # Its call. Calls are numbered across the table.
    call = NumberColumn(MATCH, np.int32, -1)
    parent = NumberColumn(MATCH, np.int32, -1)
    forward = NumberColumn(MATCH, np.int32, -1)
    traits = NumberColumn(MATCH, np.uint16, 0)
    call_name = TextColumn(MATCH)
    op = TextColumn(MATCH)
    module = TextColumn(MATCH)
    call_site = TextColumn(MATCH)

    state = NumberColumn(MEASURE, np.uint8, 0)
    best_evidence = NumberColumn(MEASURE, np.uint8, 0)  # that both sides have
    remark = TextColumn(MEASURE)
    measured_error = figure(MEASURE)  # the larger of the whole tensor's and the worst element's
    measured_drift = figure(MEASURE)  # the relative error of the tensor as a whole
    digit_error = NumberColumn(MEASURE, np.float32, 0)  # what writing it as text explains, and so can hide
    # Only where values differ. A row is a token, or a line of pixels.
    median_error = figure(MEASURE)
    slope = figure(MEASURE)  # the median row's error in golden's own direction: 0.05 if the test is 5% larger
    worst_row_error = figure(MEASURE)
    worst_row = figure(MEASURE)
    line_error = figure(MEASURE)  # of the worst row or column, where a small one counts as a large one
    typical_size = figure(MEASURE)  # the root mean square of golden's median row
    numel = figure(MEASURE)
    n_diff = figure(MEASURE)
    n_outside = figure(MEASURE)  # elements beyond --rtol and --atol
    max_abs = figure(MEASURE)
    max_rel = figure(MEASURE)
    rel_l2 = figure(MEASURE)
    cosine = figure(MEASURE)
    similarity = figure(MEASURE)
    coverage = figure(MEASURE)
    worst_index = TextColumn(MEASURE)
    whole = flag(MEASURE)  # all its values are whole numbers, on both sides
    nonfinite_differs = flag(MEASURE)
    checksum_differs = flag(MEASURE)
    half_printed = flag(MEASURE)  # one log lacks half or more of the cells that the other printed
    worst_replica = NumberColumn(MEASURE, np.int32, 0)  # the rank whose figures these are
    replicas_differ = flag(MEASURE)
    # Of the update that made a weight, as far as values show it.
    update_basis = NumberColumn(MEASURE, np.uint8, 0)
    update_error = figure(MEASURE)
    update_noise = figure(MEASURE)  # the error of the gradients that went into it
    update_count = figure(MEASURE)  # the elements that have a gradient, and whose gradients agree
    update_size = figure(MEASURE)  # golden's largest element
    update_largest = figure(MEASURE)  # the test's
    update_slope = figure(MEASURE)
    update_by_slope = figure(MEASURE)  # the share of its squared error that a factor explains
    update_by_decay = figure(MEASURE)  # and that a multiple of the weight explains, with its sign
    replay_budget = figure(MEASURE)  # of a replayed call, which depends on its inputs
    not_replayed = TextColumn(MEASURE)  # why

    # Of a point of a training curve. Its gap is `measured_error`.
    quantity = NumberColumn(MATCH, np.uint8, 0)
    counted_from = NumberColumn(MATCH, np.int8, 1)  # the run's first step; -1 if only lines were counted
    scales_loss = flag(MATCH)
    earlier_gap = NumberColumn(MEASURE, np.float32, np.nan)  # the largest of the points before
    roughness = NumberColumn(MEASURE, np.float32, np.nan)  # golden's mean change from point to point
    resolution = NumberColumn(MEASURE, np.float32, np.nan)  # the gap that printing can make
    interval = NumberColumn(MEASURE, np.int32, 0)  # the steps since the point before
    points_before = NumberColumn(MEASURE, np.uint8, 0)  # that count for `earlier_gap`

    block = NumberColumn(STORE, np.int32, 0)
    place = NumberColumn(STORE, np.int32, 0)  # within its block

    # Of rows that failed when they were explained. They may pass under a later budget.
    explained_kind = NumberColumn(EXPLAIN, np.uint8, 0)
    explanation = TextColumn(EXPLAIN)
    location = TextColumn(EXPLAIN)  # of a suspect's error within the tensor
    # Of logits, whether they fail or not.
    top_changes = figure(EXPLAIN)  # the number of positions at which the top token changes
    first_top_change = figure(EXPLAIN)
    kl_mean = figure(EXPLAIN)
    kl_max = figure(EXPLAIN)


class JudgedColumns(Columns):
    """What is worked out again whenever a budget changes."""

    verdict = NumberColumn(JUDGE, np.uint8, None)
    failing = NumberColumn(JUDGE, np.bool_, None)
    evidence = NumberColumn(JUDGE, np.uint8, None)  # that decided the verdict
    error = NumberColumn(JUDGE, np.float64, None)  # the figure that comes nearest to its allowance
    figure = NumberColumn(JUDGE, np.uint8, 0)  # which one that is
    budget = NumberColumn(JUDGE, np.float64, None)  # that allowance
    input_error = NumberColumn(JUDGE, np.float32, np.nan)  # the same figure of what its call was handed
    growth = NumberColumn(JUDGE, np.float32, np.nan)
    visible = NumberColumn(JUDGE, np.float32, np.nan)  # the least error of every row that would fail it
    eps = NumberColumn(JUDGE, np.float32, np.nan)  # of the precision that it was computed in
    rounding = NumberColumn(JUDGE, np.float32, np.nan)  # what a kind may leave unexplained
    doubt = NumberColumn(JUDGE, np.uint8, 0)  # why a row that differs is `unchecked`
    has_drifted = flag(JUDGE)  # further than rounding, through updates that were each right
    update_factor = NumberColumn(JUDGE, np.float32, np.nan)  # the test's update over golden's
    set_order = NumberColumn(JUDGE, np.uint8, 0)  # what told the order of a computed set
    has_noise = flag(JUDGE)  # the --noise run set its allowance

    cause = NumberColumn(BLAME, np.uint8, None)


def _declared(owner: type) -> dict[str, Column]:
    return {name: column for name, column in vars(owner).items() if isinstance(column, Column)}


SCHEMA = {
    **_declared(MeasuredColumns),
    **_declared(JudgedColumns),
    **{f"{side}_{name}": column for side in SIDES for name, column in _declared(SideColumns).items()},
}


def column_of(writer: Writer, name: str) -> Column:
    """Raises unless this is the column's writer."""
    if (column := SCHEMA[name]).writer is not writer:
        raise ValueError(f"the column {name} is written by {column.writer.name}, not by {writer.name}")
    return column
