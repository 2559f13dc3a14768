"""What labels teach a grounder."""
