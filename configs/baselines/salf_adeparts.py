# SALF-CBM's maps. Each circled photo takes 49 passes through the tower.
_base_ = [
    "../_base_/models/baseline.py",
    "../_base_/datasets/adeparts.py",
    "../_base_/schedules/fitted.py",
    "../_base_/default_runtime.py",
]

model = dict(
    grounder=dict(
        type="SALFCBM",
        backbone=dict(guidance="facebook/dinov2-with-registers-base"),
        photos=50,
        scale=100,
        centre=1.0,
        context=0.5,
    ),
    background_threshold=0.263,
)

# `oacbm reproduce` chooses these, and the threshold, on the training photos of any data set.
search = dict(context=[0.0, 0.25, 0.5, 1.0, 2.0], centre=[0.0, 0.25, 0.5, 1.0], scale=[40, 20, 100])

val_cfg = val_dataloader = val_evaluator = None
