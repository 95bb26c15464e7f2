"""Reads the examples out of the README and the pages under docs/.

A command on the sample dumps ends in a comment with its exit status. A block marked `text output` quotes what
the example above it prints, with `…` for what it leaves out. One marked `text screen` quotes the explorer.
"""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "sample_dumps/README.md"]
}
_BLOCK = re.compile(r"^```(.*?)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^probe-tui +sample_dumps/.*", re.MULTILINE)


@dataclass
class Example:
    page: str
    code: str
    outputs: list[str] = field(default_factory=list)
    screens: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> list[str]:
        return shlex.split(self.code, comments=True)[1:]

    def __str__(self) -> str:
        return f"{self.page}: {self.code[:120]}"


def _examples() -> tuple[list[Example], list[Example]]:
    commands, scripts = [], []
    for page, text in PAGES.items():
        above = []
        for language, code in _BLOCK.findall(text):
            if language == "sh":
                commands += (above := [Example(page, line) for line in _COMMAND.findall(code)])
            elif language == "python":
                scripts += (above := [Example(page, code)])
            elif language in ("text output", "text screen"):
                assert above, f"{page} quotes something that no example makes: {code}"
                (above[-1].outputs if language == "text output" else above[-1].screens).append(code)
    return commands, scripts


COMMANDS, SCRIPTS = _examples()


def assert_quoted(quote: str, output: str) -> None:
    """However the lines are broken."""
    rest = " ".join(output.split())
    for piece in quote.split("…"):
        piece = " ".join(piece.split())
        assert piece in rest
        rest = rest[rest.index(piece) + len(piece) :]


def prose(text: str) -> str:
    return _BLOCK.sub("", text)


def anchors(text: str) -> set[str]:
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
