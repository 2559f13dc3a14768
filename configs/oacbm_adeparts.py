# The grounding recipe that docs/results.md measures.
_base_ = [
    "_base_/models/oacbm_siglip2.py",
    "_base_/datasets/adeparts.py",
    "_base_/schedules/adamw_cosine.py",
    "_base_/default_runtime.py",
]

model = dict(
    grounder=dict(mask_head=dict(sharpen=True), neck=dict(sharpen=True)),
    proposer=dict(type="DetectorProposer"),
    # Chosen with eight seen objects held out of training; see docs/method.md.
    what_scale=30.0,
    what_pooling=0.4,
    context_scale=6.0,
    object_scale=400.0,
)

train_cfg = dict(max_epochs=12, val_interval=4)
default_hooks = dict(checkpoint=dict(save_best="pred_all/seen", rule="greater"))
