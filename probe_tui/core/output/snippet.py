"""Python source that loads one row's arrays again."""

from probe_tui.core.run.scan import Scan
from probe_tui.core.table.cells import cell
from probe_tui.core.table.table import Table


def loading_snippet(scan: Scan, table: Table, row: int) -> str:
    """Whatever comes from the dump goes in as an escaped literal, so it cannot become code."""
    arguments = [ascii(str(run.path)) for run in scan.runs]
    picks_rank = scan.test is not None and scan.golden.rank != scan.test.rank
    for axis in ("step", "rank"):
        if (number := cell(table, axis, row)) is not None and not (axis == "rank" and picks_rank):
            arguments.append(f"{axis}s={number}")
    options = scan.options
    choices = {
        **(vars(options.tolerance) if options.tolerance else {}),
        "precision": options.precision,
        "loss_scale": options.loss_scale,
        "noise": options.noise and str(options.noise.path),
        "replay": options.replay or None,
    }
    arguments += [f"{name}={value!a}" for name, value in choices.items() if value is not None]
    if scan.options.renames.paths:
        arguments.append(f"maps={scan.options.renames.paths!a}")
    tests = [f"r.{column} == {cell(table, column, row)!a}" for column in ("name", "category")]
    if cell(table, "test_name", row) != cell(table, "name", row):
        tests.append(f"r.test_name == {cell(table, 'test_name', row)!a}")
    if table["rank"][row] < 0:
        tests.append("r.rank is None")
    lines = [
        "import probe_tui",
        "comparison = probe_tui.compare(",
        *(f"    {text}," for text in arguments),
        ")",
    ]
    lines += ["row = next(", "    r for r in comparison.rows", *(f"    if {test}" for test in tests), ")"]
    return "\n".join([*lines, "golden, test = row.load()"])
