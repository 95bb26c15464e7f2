"""A row's figures as small tables, which several panes show."""

from collections.abc import Sequence

from rich.text import Text

from probe_tui.core.phrases import number
from probe_tui.core.report.wording import FIGURE_NAMES
from probe_tui.core.table.columns import STATISTICS, TALLIES, Evidence, Figure, Verdict
from probe_tui.core.table.table import Table
from probe_tui.tui.badges import badge
from probe_tui.tui.listings.rows import compact_shape
from probe_tui.tui.panes.base import Subject, grid, widest
from probe_tui.tui.styles import ALARM, KEY, QUIET, TEST, WARNING, plain

_DIFFERENCE_FIGURES = (
    *("max_abs", "rel_l2", "cosine", "max_rel", "similarity", "worst_index"),
    *("worst_row", "worst_row_error", "input_error", "growth"),
)


def verdict_line(subject: Subject) -> Text:
    """The verdict, what it rests on, and the note."""
    line = judgement(subject)
    return line + plain(f"  {subject['note']}", "bold") if subject["note"] else line


def pairing_lines(subject: Subject) -> list[Text]:
    """Which tensor of the test this is, and what was done to it. Nothing if the name tells."""
    way, layout = subject["paired_by"], subject["layout"]
    if not way or not (
        layout or way in ("value", "map", "hand") or (subject.table.is_port[subject.row] and way != "name")
    ):
        return []
    line = plain(f"paired by {way}", f"bold {WARNING}" if way == "hand" else QUIET) + plain(
        f"  {layout}" * bool(layout), KEY
    )
    if subject["test_name"] != subject["name"]:
        line += plain("  with ", QUIET) + plain(subject["test_name"], TEST)
    return [line]


def judgement(subject: Subject) -> Text:
    words = "not measured yet" if subject.verdict == Verdict.PENDING else subject["verdict"]
    line = badge(subject.verdict, subject["failing"], words)
    is_sized = subject["error"] and subject["budget"] is not None and subject.verdict != Verdict.NONFINITE
    if subject.table.setup.tolerance and subject["budget"]:
        line += f"  {subject.table.setup.tolerance}"
    elif is_sized:
        line += f"  {_against_budget(subject.table, subject.row)}"
    if subject["evidence"] not in ("", "values"):
        line += plain(f"  by {subject['evidence']}", QUIET)
    return line


def _against_budget(table: Table, row: int) -> str:
    error, budget, figure = float(table.error[row]), float(table.budget[row]), Figure(table.figure[row])
    name = FIGURE_NAMES[figure]
    is_beyond_its_cells = error * float(table.golden.magnitude(row)) > 2 * table.max_abs[row]
    if table.evidence[row] == Evidence.SAMPLE and figure == Figure.WORST_ELEMENT and is_beyond_its_cells:
        name = "row sum"
    # The table of calls shows the median row's error, where that is the larger.
    median = float(table.median_error[row])
    first = f"error {number(median, 2)}; " if median > 1.1 * error else ""
    return f"{first}{name} {number(error)} {'>' if error > budget else '≤'} budget {number(budget, 2)}"


def side_table(subject: Subject) -> list[Text]:
    """A column a side."""
    rows = _side_rows(subject)
    return grid(rows) if len(rows) > 1 else []


def flat_side_table(subject: Subject, width: int) -> list[Text]:
    """A line a side, for a low pane. To fit, it gives fewer digits, and then leaves out the shape."""
    rows = _side_rows(subject)
    short = _side_rows(subject, digits=3)
    for chosen in (rows, short, [row for row in short if row[0].plain != "shape"]):
        if widest(lines := grid(list(zip(*chosen, strict=True)))) <= width:
            break
    return lines if len(rows) > 1 else []


def _side_rows(subject: Subject, digits: int = 5) -> list[list[Text]]:
    sides, table = subject.sides, subject.table
    rows: list[list[Text]] = [[Text(), *(plain(title, style) for _, title, style in sides)]]
    scalar = table.scalar[subject.row]
    for name in ("dtype", "text") if scalar else ("shape", "dtype", *STATISTICS, *TALLIES, "text"):
        if name == "text":
            values = [side.text[subject.row] for side in table.sides]
        else:
            values = [subject[f"{side}_{name}"] for side, _, _ in sides]
        if name in ("nan", "inf") and not any(values):
            continue
        if name == "shape":
            values = [compact_shape(value) for value in values]
        texts = [value if isinstance(value, str) else number(value, digits) for value in values]
        if any(texts):
            title = name if name != "text" else "value" if scalar else "checksum"
            rows.append(
                [plain(title, QUIET), *(plain(text, ALARM * (name in ("nan", "inf"))) for text in texts)]
            )
    return rows


def difference_table(subject: Subject) -> list[Text]:
    rows = _difference_rows(subject)
    return grid([[Text(), Text("difference")], *rows]) if rows else []


def difference_phrases(subject: Subject) -> list[Text]:
    return [Text.assemble(name, " ", value) for name, value in _difference_rows(subject)]


def flow(phrases: Sequence[Text], width: int, gap: str = "  ") -> list[Text]:
    """Fill lines without breaking a phrase."""
    lines: list[Text] = []
    for phrase in phrases:
        if lines and lines[-1].cell_len + len(gap) + phrase.cell_len <= width:
            lines[-1] = Text.assemble(lines[-1], gap, phrase)
        else:
            lines.append(phrase)
    return lines


def _difference_rows(subject: Subject) -> list[list[Text | str]]:
    rows: list[list[Text | str]] = []
    if subject["n_diff"] is not None:
        of_all = "" if subject["numel"] is None else f" of {subject['numel']:,}"
        rows.append([plain("unequal", QUIET), f"{subject['n_diff']:,}{of_all}"])
    for name in _DIFFERENCE_FIGURES:
        if (value := subject[name]) not in (None, ""):
            text = (
                value if isinstance(value, str) else f"{value:.8g}" if name == "cosine" else number(value, 4)
            )
            rows.append([plain(name, QUIET), text])
    if (coverage := subject["coverage"]) is not None and coverage < 1:
        rows.append([plain("coverage", QUIET), f"{coverage:.1%}"])
    return rows
