"""Writes a run down: a PyTorch recording, or the values that `dump` is given. Only the first needs torch."""
