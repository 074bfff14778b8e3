"""Tools for writing and debugging custom gradients."""
