"""Judging: verdicts from measurements, and blame from verdicts. Columns in, new columns out."""
