"""Measuring: figures that depend on no default budget."""
