"""What a dump is read into: the trace as columns, lazy arrays, and what is known of dtypes and ops."""
