# CLIP: dense patch-text similarity.
_base_ = [
    "../_base_/models/baseline.py",
    "../_base_/datasets/adeparts.py",
    "../_base_/default_runtime.py",
]

training_free = True
test_cfg = dict(type="TestLoop")

model = dict(
    grounder=dict(type="CLIPBaseline", scale=20, centre=0.0, context=0.25),
    background_threshold=0.0532,
)

# `oacbm reproduce` chooses these, and the threshold, on the training photos of any data set.
search = dict(context=[0.0, 0.25, 0.5, 1.0, 2.0], centre=[0.0, 0.25, 0.5, 1.0], scale=[40, 20, 100])
