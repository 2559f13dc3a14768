# The paper's model on PartImageNet, for a GPU. The tree and the schedule are ours, and the
# schedule is not tuned, so its figures are not the paper's.
_base_ = [
    "_base_/models/oacbm_paper.py",
    "_base_/datasets/partattrimagenet.py",
    "_base_/schedules/adamw_cosine.py",
    "_base_/default_runtime.py",
]

optim_wrapper = dict(optimizer=dict(lr=2e-4, weight_decay=1e-4))
train_cfg = dict(max_epochs=30, val_interval=5)
default_hooks = dict(checkpoint=dict(save_best="pred_all/seen", rule="greater"))

# Named in the error when LLM2CLIP or Llama 3 cannot be downloaded.
without_weights = "oacbm_mm::oacbm_partattrimagenet_siglip2.py"
