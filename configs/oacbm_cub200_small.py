# For `oacbm test` and `oacbm audit` on what this makes:
# oacbm distil oacbm_mm::cub200 data/cub200 --out DIR
_base_ = ["oacbm_cub_small.py"]

data = dict(data_root="data/cub200")
train_dataloader = dict(dataset=data)
test_dataloader = dict(dataset=data)
