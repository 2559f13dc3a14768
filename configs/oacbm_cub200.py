# The default classifier: oacbm_cub.py on all 200 species. The maps that `cub50` learned point as
# well on the others, so it keeps them, and fits the reader and the head on every training photo.
_base_ = ["_base_/recipes/keypoints.py", "_base_/datasets/cub.py", "_base_/default_runtime.py"]
default_scope = "mmpretrain"

data = dict(data_root="data/cub200")
train_dataloader = dict(dataset=dict(**data, attribute_level="both", holdout=None))
test_dataloader = dict(dataset=data)
val_cfg = val_dataloader = val_evaluator = None
fit_photos = 6000
model = dict(grounder=dict(attributes=dict(penalty=1.0)))

# To train the maps too, delete these lines.
load_from, partial_load = "oacbm_mm::cub50", True
train_cfg = dict(_delete_=True, type="FittingLoop", max_epochs=1)
param_scheduler = None
