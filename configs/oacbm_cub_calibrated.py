# The classifier that the package ships. Gradients train the maps of oacbm_cub.py, and no more. The
# reader and the heads are then fitted at once, so the base's `joint`, `distil`, `label_smoothing`
# and `loss.what` do nothing here.
_base_ = "oacbm_cub.py"

model = dict(calibrate=True)
train_dataloader = dict(dataset=dict(attribute_level="both"))
