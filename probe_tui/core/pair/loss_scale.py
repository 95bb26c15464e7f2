"""Finds the factor by which the test run's gradients are meant to exceed golden's."""

from probe_tui.core.pair.pairs import Pairing


def apply_loss_scale(pairing: Pairing, given: float | None) -> None:
    """Set `Pair.scale` on the rows that carry the loss scale."""
