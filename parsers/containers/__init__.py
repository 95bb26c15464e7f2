"""Containers: each module reads the arrays out of one kind of file."""
