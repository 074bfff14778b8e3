"""The tools for writing and debugging ops."""
