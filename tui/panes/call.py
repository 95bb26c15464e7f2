"""Call: the selected call's inputs and outputs, where they came from, its modules, and its stacks."""

import re
from collections.abc import Mapping

from rich.text import Text

from probe_tui.core.flow.identity import Basis
from probe_tui.core.flow.producers import Flow
from probe_tui.core.phrases import number
from probe_tui.core.query.cells import cell
from probe_tui.core.report.results import Results
from probe_tui.core.table.columns import Cause, Verdict
from probe_tui.core.table.setup import Task
from probe_tui.core.table.table import Table
from probe_tui.parsers.model.slots import Role
from probe_tui.tui.background import Latest
from probe_tui.tui.badges import badge
from probe_tui.tui.listings.rows import compact_shape
from probe_tui.tui.names import Shortener
from probe_tui.tui.panes.base import DocumentPane, Subject, grid
from probe_tui.tui.styles import BAD, GOLDEN, QUIET, plain

_LEVEL = re.compile(r"\.(?![0-9]+(?:\.|$))")  # a number stays with the word before it
_MAX_SLOTS = 200
_ROWS_BEFORE = 4
_MAX_PATH_PARTS = 3
_LEAST_NAME = 20
_REMARKS = {Task.REPLAY: "A replay lists outputs only. x writes a script with the inputs."}
_ONE_STACK = dict.fromkeys(Task, "stack") | {Task.COMPARE: "stack, the same in both runs"}


class CallPane(DocumentPane):
    tab = "Call"
    shows_values = False

    def __init__(self) -> None:
        super().__init__()
        self._tracer = Latest(self)
        self._traced: Results | None = None  # those whose flows are worked out

    @property
    def busy(self) -> bool:
        return self._tracer.busy

    def show(self, subject: Subject | None) -> None:
        if subject is not None and subject.results.progress.done and subject.results is not self._traced:
            results = subject.results
            self._tracer.submit(lambda _: results.flows, lambda _: self._show_flows(results), lambda _: None)
        super().show(subject)

    def _show_flows(self, results: Results) -> None:
        self._traced = results
        self.rewrite()

    def write(self, subject: Subject, width: int, height: int) -> list[Text]:
        table, row = subject.table, subject.row
        files = [
            Text.assemble(plain(f"{title} ", style), plain(source, QUIET))
            for side, title, style in subject.sides
            if (source := subject[f"{side}_source"])
        ]
        if table.call[row] < 0:
            return [plain("This tensor belongs to no recorded call.", QUIET), *self._wrapped(files, width)]
        title = plain(table.call_name[row], "bold")
        if modules := _modules(table, row):
            title += Text.assemble(("  in ", QUIET), plain(modules))
        context = self._wrapped([*_stacks(subject), *files], width)
        rows, remark = (
            table.rows_of_call(int(table.call[row]), near=row).tolist(),
            _REMARKS.get(table.setup.task, ""),
        )
        if not remark and len(rows) == 1 and table.place[row]:
            rows = list(range(max(table.block_span(row)[0], row - _ROWS_BEFORE), row + 1))
            remark = "The dump shows no inputs. They may be among the rows just before:"
        heading = self._wrapped([title, plain(remark, QUIET)], width)
        flows = subject.results.flows if subject.results is self._traced else {}
        return [*heading, *_slots(table, flows, rows, row, width), Text(), *context]

    def _wrapped(self, lines: list[Text], width: int) -> list[Text]:
        return [part for line in lines for part in self.wrap(line, width)]


def _modules(table: Table, row: int) -> str:
    """From the outermost module inwards, each with its class where the trace has it."""
    names: list[str] = []
    seen = set()
    call = int(table.parent[row])
    while call >= 0 and call not in seen and len(rows := table.rows_of_call(call, near=row)):
        seen.add(call)
        names.append(f"{_LEVEL.split(table.module[rows[0]])[-1]} ({table.op[rows[0]]})".lstrip())
        call = int(table.parent[rows[0]])
        outermost = ".".join(_LEVEL.split(table.module[rows[0]])[:-1])
    if not names:
        return table.module[row]
    return f"{outermost}.".lstrip(".") + " › ".join(reversed(names))


def _slots(table: Table, flows: Mapping[str, Flow], rows: list[int], current: int, width: int) -> list[Text]:
    start = max(0, rows.index(current) - _MAX_SLOTS // 2)
    prefix = table.call_name[current] + "."
    names = {row: table.name[row].removeprefix(prefix) for row in rows[start : start + _MAX_SLOTS]}
    shorten, lines = Shortener(list(names.values())), []
    for row, name in names.items():
        failing = bool(table.failing[row])
        error = cell(table, "error", row)
        note = str(cell(table, "note", row)) if not table.scalar[row] else ""
        remarks = (
            plain("◀ starts here" * bool(table.cause[row] == Cause.SOURCE), f"bold {BAD}"),
            plain(note),
            plain(_origin(table, flows, row), QUIET),
        )
        lines.append(
            [
                badge(Verdict(table.verdict[row]), failing),
                plain(
                    shorten(name, max(_LEAST_NAME, width // 3)), "bold underline" if row == current else ""
                ),
                plain(_both(table, row, "text" if table.scalar[row] else "shape"), BAD * failing),
                plain(_both(table, row, "dtype"), QUIET),
                plain(number(error) if isinstance(error, float) and error else "", BAD * failing),
                Text(" ").join(filter(None, remarks)),
            ]
        )
    return grid(lines, (0, 1, 2, 3, 5))


def _origin(table: Table, flows: Mapping[str, Flow], row: int) -> str:
    """Such as "← Torch.matmul.3.forward, rank 0". The test run's, where it has the row."""
    flow = flows.get((table.test if table.test.present[row] else table.golden).name)
    if flow is None or (producer := int(flow.producer[row])) < 0:
        return ""
    if flow.basis[row] == Basis.ORDER and table.role[row] == Role.OUTPUT:
        return ""  # the rows before it are shown already
    places = {"step": table.step, "rank": table.rank}
    elsewhere = "".join(f", {axis} {at[producer]}" for axis, at in places.items() if at[producer] != at[row])
    return f"← {'perhaps ' * int(flow.basis[row] == Basis.ORDER)}{table.call_name[producer]}{elsewhere}"


def _both(table: Table, row: int, column: str) -> str:
    texts = dict.fromkeys(filter(None, (getattr(side, column)[row] for side in table.sides)))
    return " → ".join(map(compact_shape, texts) if column == "shape" else texts)


def _stacks(subject: Subject) -> list[Text]:
    stacks = {side.name: side.stack[subject.row] for side in subject.table.sides}
    headings = subject.sides
    if len(set(stacks.values())) == 1:
        headings = [("golden", _ONE_STACK[subject.table.setup.task], GOLDEN)]
    lines = []
    for side, title, style in headings:
        if stacks[side]:
            lines += [
                plain(title if "stack" in title else f"{title} stack", style),
                *map(_frame, stacks[side].split("\n")),
            ]
    return lines


def _frame(frame: str) -> Text:
    place, _, code = frame.partition(": ")
    parts = place.split("/")
    place = "/".join(parts if len(parts) <= _MAX_PATH_PARTS else ["…", *parts[-_MAX_PATH_PARTS:]])
    return Text.assemble("  ", plain(place, QUIET), "  ", plain(code, QUIET if "-packages/" in frame else ""))
