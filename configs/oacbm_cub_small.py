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
    head=dict(
        type="ConceptBottleneckHead",
        readout="patch",
        joint=["patch", "patch-10", "patch-5"],
        label_smoothing=0.1,
        distil=1.0,
        prefer_positive=True,
        variants=[
            dict(readout="patch"),
            dict(readout="patch", concepts_per_class=10),
            dict(readout="patch", concepts_per_class=5),
            dict(readout="cls"),
            dict(readout="patch_guided"),
        ],
    ),
)
