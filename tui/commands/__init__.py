"""What the keys do: plain functions of a `Host`."""
