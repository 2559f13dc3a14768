"""Named in `custom_imports` by the `training/config.py` that the first release's `fit` wrote."""
