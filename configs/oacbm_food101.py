# Food-101 from class labels alone. It is fitted on 50 photos a class: `fit_photos` sets the total.
_base_ = [
    "_base_/recipes/class_labels.py",
    "_base_/datasets/food101.py",
    "_base_/default_runtime.py",
]
default_scope = "mmpretrain"

# Most photos are read once, so caching their features would only fill the disk.
model = dict(grounder=dict(backbone=dict(cache=False)))

train_dataloader = dict(dataset=dict(holdout=None))
val_cfg = val_dataloader = val_evaluator = None
