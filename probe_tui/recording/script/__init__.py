"""`probe-record`, which records a script without an edit to it."""
