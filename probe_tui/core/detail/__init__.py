"""Looks into one row's arrays for the detail panes. These reads bypass the scheduler."""
