"""From features and queries to maps."""
