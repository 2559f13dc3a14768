# The recipe for part masks. Gradients train the maps, and the rest is then fitted at once.
_base_ = ["../models/oacbm_siglip2.py", "../schedules/adamw_cosine.py"]

model = dict(
    grounder=dict(
        backbone=dict(guidance="facebook/dinov2-with-registers-base"),
        mask_head=dict(sharpen=True),
        neck=dict(sharpen=True),
    ),
    proposer=dict(type="DetectorProposer", by_name=True),
    unseen_offset=0.75,
    object_scale=1000.0,
    description_weight=0.3,
    masked_weight=0.3,
    calibrate=True,
)
train_cfg = dict(max_epochs=12)

# For `oacbm fit`: the side of the input, and the steps that it adds epochs to reach.
input_size = 336
min_steps = 300
