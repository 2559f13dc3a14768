"""Teaching a model by clicking: `oacbm teach`."""
