"""Compares runs with different rank counts, by putting each side's ranks together."""
