"""Marks answers against the truth, by one rule for both tools, and writes the Markdown."""

from dataclasses import dataclass

from answers import Answer, Pair
from plan import CALIBRATION_MODELS, HELD_OUT_MODELS
from runs import PRECISIONS

RULES = """\
A fault is detected when probe-tui exits with 1, or when `msprobe compare -da` names a first difference. A
healthy pair fails on the same terms. The top suspect is right when the fault is detected and the suspect is,
in the fault's direction, the module that holds the fault or an API call directly inside it. In a hook
dump it is that module's output, or a parent's with the very same values. Moderate faults change values by 3%
to 15%, or zero a few channels or tokens. msprobe is scored only on its own dumps. It names one entry a rank,
so it never has several sources."""
DUMPERS = ("msprobe", "recorder", "hooks")
SEVERITIES = ("gross", "moderate")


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
        if self.pair["dumper"] == "hooks":
            # A parent's path is a prefix of its other children's too.
            return answer.fails and name in entries
        return answer.fails and any(f"{name}.".startswith(f"{entry}.") for entry in entries)


def markdown(results: list[Result]) -> str:
    sections = [RULES]
    for title, models in (("Calibration models", CALIBRATION_MODELS), ("Held-out models", HELD_OUT_MODELS)):
        if chosen := [result for result in results if result.pair["model"] in models]:
            sections += [
                f"## {title}",
                scores(chosen, "dumper", DUMPERS),
                scores(chosen, "precision", PRECISIONS),
            ]
            for tool in tools(chosen):
                misses = [miss(result) for result in chosen if result.tool == tool and not result.is_right]
                header = ["Pair", "Planted in", "Outcome", "Named"]
                sections += [f"### Misses of {tool}", table(header, misses) if misses else "None."]
    return "\n\n".join(sections)


def tools(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(result.tool for result in results))


def scores(results: list[Result], key: str, values: tuple[str, ...]) -> str:
    """A row for each tool and each value of the pairs' key."""
    header = ["Tool", key.capitalize()]
    for severity in SEVERITIES:
        header += [f"{severity.capitalize()}: detected", f"{severity.capitalize()}: top suspect right"]
    header += ["Several sources", "Healthy pairs failing"]
    rows = []
    for tool in tools(results):
        for value in (*values, "all"):
            chosen = [
                result for result in results if result.tool == tool and value in ("all", result.pair[key])
            ]
            if chosen:
                rows.append([tool, value, *(f"{sum(column)} of {len(column)}" for column in marks(chosen))])
    return table(header, rows)


def marks(results: list[Result]) -> list[list[bool]]:
    faults = [result for result in results if result.has_fault]
    columns = []
    for severity in SEVERITIES:
        chosen = [result for result in faults if result.pair["severity"] == severity]
        columns += [[result.answer.fails for result in chosen], [result.is_right for result in chosen]]
    return [
        *columns,
        [result.answer.sources > 1 for result in faults],
        [not result.is_right for result in results if not result.has_fault],
    ]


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
