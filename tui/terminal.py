"""Adapts what Textual draws to a terminal without UTF-8."""

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

from probe_tui.tui.glyphs import terminal_encoding, to_ascii


class AsciiFilter(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            s if s.text.isascii() else Segment(_encodable(to_ascii(s.text)), s.style, s.control)
            for s in segments
        ]


def _encodable(text: str) -> str:
    """Each cell stays a cell, so that the columns keep their places."""
    encoding = terminal_encoding()
    return "".join(char if char.encode(encoding, "ignore") else "?" * cell_len(char) for char in text)
