"""Public names of `structures` and `visualization`."""
