# The small classifier that the package ships, for `oacbm test` and `oacbm audit`. It is not trained
# from a config, but by: oacbm distil oacbm_mm::cub50 data/cub50 --out DIR
_base_ = ["_base_/datasets/cub.py", "_base_/default_runtime.py"]
default_scope = "mmpretrain"

model = dict(
    type="OACBMClassifier",
    grounder=dict(
        type="DistilledGrounder",
        backbone=dict(type="GuidanceBackbone", guidance="facebook/dinov2-small", cache=True),
        adapter=dict(dropout=0.1, mirror=0.5),
        single=True,
    ),
    head=dict(type="ConceptBottleneckHead"),
    calibrate=True,
)

train_dataloader = dict(dataset=dict(attribute_level="both", holdout=None))
test_cfg = dict(type="TestLoop")
val_cfg = val_dataloader = val_evaluator = None
