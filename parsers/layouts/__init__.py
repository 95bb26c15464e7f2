"""Layouts: each module knows one tool's dump, and offers it to the registry as `FORMAT`."""
