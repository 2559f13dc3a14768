# The grounder that the package ships: the recipe for masks, on ADE20K's parts.
_base_ = ["_base_/recipes/masks.py", "_base_/datasets/adeparts.py", "_base_/default_runtime.py"]

default_hooks = dict(checkpoint=dict(save_best="pred_all/seen", rule="greater"))
