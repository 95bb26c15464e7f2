"""Data flow: which output became which input."""
