"""Pair, measure, judge, diagnose and export. Knows no dump format and draws nothing."""
