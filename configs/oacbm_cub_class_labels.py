# What `oacbm fit` does with class folders, on CUB, whose keypoints can then score the maps.
# Training reads each photo's class and the tree, and no keypoint, box or attribute label.
_base_ = ["_base_/recipes/class_labels.py", "_base_/datasets/cub.py", "_base_/default_runtime.py"]
default_scope = "mmpretrain"

train_dataloader = dict(
    dataset=dict(
        holdout=None,
        pipeline=[
            dict(type="LoadPhoto"),
            dict(type="ResizePhoto", size=(224, 224)),
            dict(type="PackConceptInputs", task="cls"),
        ],
    )
)
val_cfg = val_dataloader = val_evaluator = None
