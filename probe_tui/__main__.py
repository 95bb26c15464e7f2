"""`python -m probe_tui`."""

from probe_tui.tui.cli import main

main(prog_name="probe-tui")
