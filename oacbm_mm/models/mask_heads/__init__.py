"""From features to objects."""
