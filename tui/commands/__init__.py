"""What the keys do: plain functions of the app."""
