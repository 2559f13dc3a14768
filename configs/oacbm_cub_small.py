# The small classifier that the package ships, for `oacbm test` and `oacbm audit`. It is not trained
# from a config, but by: oacbm distil oacbm_mm::cub50 data/cub50 --out DIR
_base_ = "oacbm_cub.py"

model = dict(
    _delete_=True,
    type="OACBMClassifier",
    grounder=dict(
        type="DistilledGrounder",
        backbone=dict(type="GuidanceBackbone", guidance="facebook/dinov2-small", cache=True),
        adapter=dict(dropout=0.1, mirror=0.5),
        single=True,
    ),
    head=_base_.model.head,
)
