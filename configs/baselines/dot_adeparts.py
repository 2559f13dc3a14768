# DOT-CBM's maps, trained from class labels and the tree.
_base_ = [
    "../_base_/models/baseline.py",
    "../_base_/datasets/adeparts.py",
    "../_base_/schedules/adamw_cosine.py",
    "../_base_/default_runtime.py",
]

model = dict(
    grounder=dict(
        type="DOTCBM",
        backbone=dict(guidance="facebook/dinov2-with-registers-base"),
        scale=0.5,
        context=1.0,
    ),
    head=dict(type="ConceptBottleneckHead", joint=True, label_smoothing=0.1),
    loss=dict(type="DOTLoss"),
    background_threshold=0.00501,
)

# `oacbm reproduce` chooses these, and the threshold, on the training photos of any data set.
search = dict(context=[1.0, 0.5, 2.0, 4.0], scale=[1.0, 0.5, 2.0])

train_cfg = dict(max_epochs=3)
val_cfg = val_dataloader = val_evaluator = None
