"""What is known of one log file while its lines are read."""

from dataclasses import dataclass, field

from probe_tui.parsers.layouts.rtp_llm.printout import Printout
from probe_tui.parsers.model.lazy import Shape


@dataclass
class Log:
    source: str
    line: int = 0
    rank: int = 0  # of the current line
    is_cut: bool = False  # the current line has no newline, so its last number may lack digits
    printouts: list[Printout] = field(default_factory=list)
    bad_lines: list[int] = field(default_factory=list)
    _open: dict[int, Printout] = field(default_factory=dict)  # by rank, since ranks interleave

    @property
    def current(self) -> Printout | None:
        return self._open.get(self.rank)

    def begin(self, name: str, dialect: str, shape: Shape | None) -> Printout:
        self.end()
        printout = Printout(name.strip(), dialect, self.rank, self.source, self.line, shape)
        self.printouts.append(printout)
        self._open[self.rank] = printout
        return printout

    def end(self) -> None:
        if printout := self._open.pop(self.rank, None):
            self.bad_lines += printout.close()

    def end_all(self) -> None:
        while self._open:
            self.bad_lines += self._open.popitem()[1].close()
