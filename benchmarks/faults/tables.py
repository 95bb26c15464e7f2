"""Marks answers against the truth, by one rule for both tools, and writes the Markdown."""

from dataclasses import dataclass

from answers import Answer, Pair
from plan import CALIBRATION_MODELS, HELD_OUT_MODELS, PRECISIONS

RULES = """\
A fault is detected when probe-tui exits with 1, or when `msprobe compare -da` names a first difference. A
healthy pair fails on the same terms. The top suspect is right when the fault is detected and the suspect is,
in the fault's direction, the module that holds the fault or an API call directly inside it. msprobe names
one entry a rank, so it never has several sources."""


@dataclass(frozen=True)
class Result:
    tool: str
    pair: Pair
    answer: Answer

    @property
    def has_fault(self) -> bool:
        return self.pair["module"] is not None

    @property
    def is_right(self) -> bool:
        answer = self.answer
        if not self.has_fault:
            return not answer.fails and not answer.error
        entries = self.pair["right_in_test" if answer.test_name else "right_in_golden"]
        name = answer.test_name or answer.golden_name
        return answer.fails and any(f"{name}.".startswith(f"{entry}.") for entry in entries)


def markdown(results: list[Result]) -> str:
    sections = [RULES]
    for title, models in (("Calibration models", CALIBRATION_MODELS), ("Held-out models", HELD_OUT_MODELS)):
        if chosen := [result for result in results if result.pair["model"] in models]:
            sections += [f"## {title}", scores(chosen)]
    for tool in tools(results):
        misses = [result for result in results if result.tool == tool and not result.is_right]
        header = ["Pair", "Planted in", "Outcome", "Named"]
        sections += [f"## Misses of {tool}", table(header, [*map(miss, misses)]) if misses else "None."]
    return "\n\n".join(sections)


def tools(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(result.tool for result in results))


def scores(results: list[Result]) -> str:
    header = [
        "Tool",
        "Precision",
        "Detected",
        "Top suspect right",
        "Several sources",
        "Healthy pairs failing",
    ]
    rows = []
    for tool in tools(results):
        for precision in (*PRECISIONS, "all"):
            chosen = [
                result
                for result in results
                if result.tool == tool and precision in ("all", result.pair["precision"])
            ]
            faults = [result for result in chosen if result.has_fault]
            counts = [
                [result.answer.fails for result in faults],
                [result.is_right for result in faults],
                [result.answer.sources > 1 for result in faults],
                [not result.is_right for result in chosen if not result.has_fault],
            ]
            rows.append([tool, precision, *(f"{sum(marks)} of {len(marks)}" for marks in counts)])
    return table(header, rows)


def miss(result: Result) -> list[str]:
    pair, answer = result.pair, result.answer
    if answer.error:
        outcome = answer.error
    elif not result.has_fault:
        outcome = "false alarm"
    else:
        outcome = "wrong suspect" if answer.fails else "not detected"
    if result.has_fault and not pair["right_in_golden"] + pair["right_in_test"]:
        outcome += "; the dumps have no entry for the faulty call"
    name = answer.test_name or answer.golden_name
    named = f"`{name}`" if name else ""
    if answer.module and answer.module not in name:
        named += f" in `{answer.module}`"
    return [pair["test"], f"`{pair['module']}`" if result.has_fault else "", outcome, named]


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
