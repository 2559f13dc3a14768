# The Food-101 recipe on three of its classes, small enough for a CPU.
_base_ = [
    "_base_/recipes/class_labels.py",
    "_base_/datasets/food101.py",
    "_base_/default_runtime.py",
]
default_scope = "mmpretrain"

data = dict(data_root="data/food3/food-101", concepts="oacbm_mm::food3")
train_dataloader = dict(dataset=dict(**data, holdout=None))
test_dataloader = dict(batch_size=8, dataset=data)
val_cfg = val_dataloader = val_evaluator = None
