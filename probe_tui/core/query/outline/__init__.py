"""The table as a tree: blocks, the calls in them nested by module, and their tensors."""
