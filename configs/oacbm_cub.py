# A bird classifier that gradients train end to end. oacbm_cub_calibrated.py has truer reasons.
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
        # A sparse head stays near the dense one only if it, too, shapes the scores.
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
    proposer=dict(type="DetectorProposer"),
)

train_cfg = dict(max_epochs=10, val_interval=5)

# The settings were chosen on held slices of `train`. The recipe trains on all of it and keeps the
# last epoch. To validate on a held slice, delete these two lines.
train_dataloader = dict(dataset=dict(holdout=None))
val_cfg = val_dataloader = val_evaluator = None
