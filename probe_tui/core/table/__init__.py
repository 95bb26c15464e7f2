"""The results, as NumPy columns."""
