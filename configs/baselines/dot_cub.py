# DOT-CBM, trained from class labels and attributes.
_base_ = [
    "../_base_/models/baseline.py",
    "../_base_/datasets/cub.py",
    "../_base_/schedules/adamw_cosine.py",
    "../_base_/default_runtime.py",
]
default_scope = "mmpretrain"

model = dict(
    type="OACBMClassifier",
    grounder=dict(type="DOTCBM", backbone=dict(guidance="facebook/dinov2-base"), entropy=0.05),
    head=dict(type="ConceptBottleneckHead", joint=True, label_smoothing=0.1),
    loss=dict(type="DOTLoss"),
)

train_cfg = dict(max_epochs=10)

train_dataloader = dict(dataset=dict(holdout=None))
val_cfg = val_dataloader = val_evaluator = None
