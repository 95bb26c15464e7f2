"""Match, measure, judge and report. Knows no dump format and draws nothing."""
