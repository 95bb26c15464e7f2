"""What llama.cpp's files and logs share: its types, its names, and what its converter changes."""
