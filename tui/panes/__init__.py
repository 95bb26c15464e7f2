"""The detail panes, a file each."""
