"""Python source that loads one row's arrays again."""

from probe_tui.core.query.cells import cell
from probe_tui.core.report.results import Results
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.dtypes import is_narrow_float


def loading_snippet(results: Results, row: int) -> str:
    """Whatever comes from the dump goes in as an escaped literal, so it cannot become code."""
    table, options = results.table, results.options
    arguments = [ascii(str(run.path)) for run in results.runs]
    picks_rank = len({run.rank for run in results.runs}) > 1 or options.replicas
    for axis in ("step", "rank"):
        if (number := cell(table, axis, row)) is not None and not (axis == "rank" and picks_rank):
            arguments.append(f"{axis}s={number}")
    choices = {
        **(vars(options.tolerance) if options.tolerance else {}),
        "precision": options.precision,
        "raw_dtype": options.raw_dtype,
        "loss_scale": options.loss_scale,
        "noise": options.noise and str(options.noise.path),
        "replay": options.replay or None,
        "replicas": options.replicas or None,
        "pair": None if options.pair == "auto" else options.pair,
    }
    arguments += [f"{name}={value!a}" for name, value in choices.items() if value is not None]
    if options.renames.paths:
        arguments.append(f"maps={options.renames.paths!a}")
    tests = [f"r.{column} == {cell(table, column, row)!a}" for column in ("name", "category")]
    if cell(table, "test_name", row) != cell(table, "name", row):
        tests.append(f"r.test_name == {cell(table, 'test_name', row)!a}")
    if table.rank[row] < 0:
        tests.append("r.rank is None")
    elif options.replicas:
        tests.append(f"r.rank == {table.rank[row]}")
    lines = [
        "import probe_tui",
        "comparison = probe_tui.compare(",
        *(f"    {text}," for text in arguments),
        ")",
    ]
    lines += ["row = next(", "    r for r in comparison.rows", *(f"    if {test}" for test in tests), ")"]
    dtype, narrow = widening(table, row)
    if dtype is None:
        return "\n".join([*lines, "golden, test = row.load()"])
    lines.append(f"# Stored as {narrow}, which NumPy sums badly.")
    return "\n".join([*lines, f'golden, test = row.load(dtype="{dtype}")'])


def widening(table: Table, row: int) -> tuple[str | None, str]:
    """The dtype in which to hand a row's arrays to a person, and the narrow floats that call for it."""
    stored = [side.dtype[row] for side in table.sides]
    # Only plain words, since they go into source code.
    narrow = [name for name in dict.fromkeys(stored) if is_narrow_float(name) and name.isidentifier()]
    if not narrow or {"str", "bytes"} & {*stored}:
        return None, ""
    if any(name.startswith("complex") for name in stored):
        return "complex128", narrow[0]
    needs_64_bits = any(name.endswith(("64", "int32")) for name in stored)
    return "float64" if needs_64_bits else "float32", " and ".join(narrow)
