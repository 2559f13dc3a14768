# DINO: patch-text similarity, spread along DINOv2's affinities as in ProxyCLIP.
_base_ = [
    "../_base_/models/baseline.py",
    "../_base_/datasets/adeparts.py",
    "../_base_/default_runtime.py",
]

training_free = True
test_cfg = dict(type="TestLoop")

model = dict(
    grounder=dict(
        type="DINOBaseline",
        backbone=dict(guidance="facebook/dinov2-with-registers-base"),
        shift=0.4,
        sharpness=12.0,
        scale=20,
        centre=0.0,
        context=0.0,
    ),
    background_threshold=0.0342,
)

# `oacbm reproduce` chooses these, and the threshold, on the training photos of any data set.
search = dict(
    sharpness=[3.0, 6.0, 12.0, 24.0],
    shift=[1.2, 0.4, 0.8, 1.6],
    context=[0.0, 0.25, 0.5, 1.0, 2.0],
    centre=[0.0, 0.25, 0.5, 1.0],
    scale=[40, 20, 100],
)
