"""What a survey of the values found, in words and shares."""

import math

from rich.text import Text

from probe_tui.core.detail.census import FORMATS
from probe_tui.core.detail.survey import Survey
from probe_tui.core.phrases import number
from probe_tui.tui.panes.base import Subject, grid
from probe_tui.tui.styles import ALARM, KEY, QUIET, WARNING, plain


def passing_tolerance(found: Survey) -> Text:
    errors, pair = found.errors, found.pair
    if errors is None or not (errors.atol or errors.nonfinite):
        return Text()
    if errors.nonfinite:
        return Text("No tolerance passes a NaN or Inf that the other side lacks.")
    if found.is_exact:
        return Text("No tolerance applies: integers must be equal.")
    # From 1 on, an rtol would pass any test that is too small, and comes only from elements near zero.
    flags = (("--rtol", errors.rtol if errors.rtol < 1 else math.inf), ("--atol", errors.atol))
    choices = [plain(f"{flag} {value:.2g}", KEY) for flag, value in flags if math.isfinite(value)]
    if not choices:
        return Text("No tolerance is large enough.")
    who = (
        "The printed cells pass" if pair.is_printed else "The shared keys pass" if pair.is_keyed else "Passes"
    )
    line = Text(f"{who} with ") + Text(" or ").join(choices)
    why = ": golden has zeros" if math.isinf(errors.rtol) else " below 1 does"
    return line + plain(f"  (no --rtol{why})", QUIET) if errors.rtol >= 1 else line


def nonfinite_places(subject: Subject, found: Survey) -> list[Text]:
    lines = []
    for side, title, style in subject.sides:
        census = found.sides.get(side)
        for kind, places in (("NaN", census.nan), ("Inf", census.inf)) if census else ():
            if not places.count:
                continue
            line = Text.assemble((f"{title} ", style), (f"{places.count:,} {kind}", f"bold {ALARM}"))
            if places.first and places.count == 1:
                line += f" at {found.pair.describe_index(places.first)}"
            elif places.first:
                box = (
                    "" if found.pair.is_keyed else f" {'fill' if places.fills_box else 'within'} {places.box}"
                )
                line += f"{box}, the first at {found.pair.describe_index(places.first)}"
            lines.append(line)
    return lines


def range_table(subject: Subject, found: Survey) -> list[Text]:
    """What a cast to 16 bits would do to each side."""
    if found.is_exact or not found.sides:
        return []
    rows = [[plain(title, QUIET) for title in ("cast to", "", "is 0", "→ 0", "subnormal", "overflow")]]
    for name in FORMATS:
        for side, title, style in subject.sides:
            if side in found.sides:
                zero, *fates = found.sides[side].shares(name)
                shares = [_share(zero, ""), *(_share(share, WARNING) for share in fates)]
                rows.append([plain(name), plain(title, style), *shares])
    return grid(rows, (0, 1))


def range_losses(subject: Subject, found: Survey) -> list[Text]:
    """The same in a few words, and only what would be lost."""
    phrases = []
    for name in () if found.is_exact else FORMATS:
        fates = [found.sides[side].shares(name)[1:] for side, _, _ in subject.sides if side in found.sides]
        for words, *shares in zip(("→ 0", "subnormal", "overflow"), *fates, strict=True):
            if any(shares):
                phrases.append(
                    Text.assemble((f"in {name} ", QUIET), _share(max(shares), WARNING), f" {words}")
                )
    return phrases


def _share(share: float, style: str) -> Text:
    """Never rounded to none or all."""
    if share == 0:
        return plain("0", QUIET)
    text = "<0.01" if share < 1e-4 else ">99.9" if 0.999 < share < 1 else number(100 * share)
    return plain(f"{text}%", style)
