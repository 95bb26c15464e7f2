"""Views of arrays."""
