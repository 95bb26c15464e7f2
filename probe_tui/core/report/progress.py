"""How far a scan has come."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    sources_read: int
    sources: int
    rows_measured: int
    rows: int  # grows as sources are read
    done: bool = False

    @property
    def fraction(self) -> float:
        """An estimate, which takes unread sources to be like those that were read."""
        return self.sources_read / self.sources * (self.rows_measured / self.rows if self.rows else 1.0)
