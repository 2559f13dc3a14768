# The recipe for part masks. Gradients train the maps, and the rest is then fitted at once.
_base_ = ["../models/oacbm_siglip2.py", "../schedules/adamw_cosine.py"]

model = dict(
    grounder=dict(mask_head=dict(sharpen=True), neck=dict(sharpen=True)),
    proposer=dict(type="DetectorProposer", by_name=True),
    description_weight=0.3,
    calibrate=True,
)
train_cfg = dict(max_epochs=12)

# For `oacbm fit`: the side of the input, and the steps that it adds epochs to reach.
input_size = 336
min_steps = 300
