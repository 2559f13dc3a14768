# The CIFAR-100 recipe on a subset that is saved as class folders, under `train` and `test`.
_base_ = [
    "_base_/recipes/class_labels.py",
    "_base_/datasets/cifar100.py",
    "_base_/default_runtime.py",
]
default_scope = "mmpretrain"

model = dict(grounder=dict(backbone=dict(cache=True)))

data = dict(_delete_=True, type="UserDataset", concepts="oacbm_mm::cifar100")
train_dataloader = dict(
    num_workers=0,
    dataset=dict(**data, data_root="data/cifar100/train", pipeline=_base_.train_pipeline),
)
test_dataloader = dict(
    num_workers=0,
    dataset=dict(
        **data, data_root="data/cifar100/test", test_mode=True, pipeline=_base_.test_pipeline
    ),
)
val_cfg = val_dataloader = val_evaluator = None
