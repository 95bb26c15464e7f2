"""`python -m probe_tui.recording.script` is `probe-record`."""

from probe_tui.recording.script.command import main

main()
