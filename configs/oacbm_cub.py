# The classification recipe that docs/results.md measures, and the model that the package ships.
_base_ = [
    "_base_/models/oacbm_siglip2.py",
    "_base_/datasets/cub.py",
    "_base_/schedules/adamw_cosine.py",
    "_base_/default_runtime.py",
]
default_scope = "mmpretrain"

model = dict(
    type="OACBMClassifier",
    grounder=dict(
        backbone=dict(guidance="facebook/dinov2-base"),
        mask_head=dict(single=True),
        neck=dict(keep=None, width=16),
        attributes=dict(type="AttributeReader", dropout=0.3),
        exclusive=False,
        query_dropout=0.0,
    ),
    head=dict(
        # These three and `loss.what` act only under calibrate=False, where gradients train the
        # reader and the head. A sparse head then stays near the dense one only if it is joint.
        joint=["patch", "patch-10", "patch-5"],
        label_smoothing=0.1,
        distil=1.0,
        prefer_positive=True,
        variants=[
            dict(readout="patch"),
            dict(readout="patch", concepts_per_class=10),
            dict(readout="patch", concepts_per_class=5),
            dict(readout="cls"),
            dict(readout="patch_guided"),
        ],
    ),
    loss=dict(what=60.0),
    calibrate=True,
)

train_cfg = dict(max_epochs=10, val_interval=5)

# The settings were chosen on held slices of `train`. The recipe trains on all of it and keeps the
# last epoch. To validate on a held slice, delete `holdout=None` and the last line.
train_dataloader = dict(dataset=dict(holdout=None, attribute_level="both"))
val_cfg = val_dataloader = val_evaluator = None
