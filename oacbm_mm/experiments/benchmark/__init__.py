"""What `oacbm benchmark` times."""
