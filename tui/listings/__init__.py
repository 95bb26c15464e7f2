"""What the table shows in each view."""
