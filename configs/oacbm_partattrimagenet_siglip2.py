# oacbm_partattrimagenet.py on towers that anyone can download.
_base_ = [
    "_base_/models/oacbm_paper_siglip2.py",
    "_base_/datasets/partattrimagenet.py",
    "_base_/schedules/adamw_cosine.py",
    "_base_/default_runtime.py",
]

optim_wrapper = dict(optimizer=dict(lr=2e-4, weight_decay=1e-4))
train_cfg = dict(max_epochs=30, val_interval=5)
default_hooks = dict(checkpoint=dict(save_best="pred_all/seen", rule="greater"))
