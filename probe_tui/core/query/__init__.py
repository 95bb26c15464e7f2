"""Questions to a finished table: cells, filters, sorting, counts, trends and ratios."""
