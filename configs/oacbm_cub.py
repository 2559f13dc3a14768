# The shipped `cub50`: the recipe for keypoints, on the first 50 species of CUB.
_base_ = ["_base_/recipes/keypoints.py", "_base_/datasets/cub.py", "_base_/default_runtime.py"]
default_scope = "mmpretrain"

# The settings were chosen on held slices of `train`. The recipe trains on all of it and keeps the
# last epoch. To validate on a held slice, delete `holdout=None` and the last line.
train_dataloader = dict(dataset=dict(attribute_level="both", holdout=None))
val_cfg = val_dataloader = val_evaluator = None
