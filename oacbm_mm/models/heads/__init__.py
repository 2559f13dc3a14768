"""From concept scores to classes."""
