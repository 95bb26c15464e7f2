"""A subprocess that makes calls for its parent, and is ended if one of them gets stuck."""
