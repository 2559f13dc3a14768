# The recipe for keypoints. Gradients train the maps, and the rest is then fitted at once.
_base_ = ["../models/oacbm_siglip2.py", "../schedules/adamw_cosine.py"]

model = dict(
    type="OACBMClassifier",
    grounder=dict(
        backbone=dict(guidance="facebook/dinov2-base"),
        mask_head=dict(single=True),
        neck=dict(keep=None, width=16),
        attributes=dict(type="AttributeReader", penalty=2.0),
        exclusive=False,
        query_dropout=0.0,
    ),
    proposer=dict(type="DetectorProposer"),
    calibrate=True,
)
train_cfg = dict(max_epochs=10)

# For `oacbm fit`: the side of the input, and the steps that it adds epochs to reach.
input_size = 224
min_steps = 875
