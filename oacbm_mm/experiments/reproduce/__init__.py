"""The rows of the tables of `oacbm reproduce`."""
