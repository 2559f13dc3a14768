# ImageNet-1k from class labels alone, once its tree is drafted: see _base_/datasets/imagenet.py.
_base_ = [
    "_base_/recipes/class_labels.py",
    "_base_/datasets/imagenet.py",
    "_base_/default_runtime.py",
]
default_scope = "mmpretrain"

# Most photos are read once, so caching their features would only fill the disk.
model = dict(grounder=dict(backbone=dict(cache=False)))

fit_photos = 20_000  # Each takes 6 kB of memory for each part of the tree.

train_dataloader = dict(dataset=dict(holdout=None))
val_cfg = val_dataloader = val_evaluator = None
