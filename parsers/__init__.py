"""Files in, tensor records out."""
