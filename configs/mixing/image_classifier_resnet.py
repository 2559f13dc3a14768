# Our head in a stock mmpretrain ImageClassifier, after a stock backbone and neck.
# Nothing ties the 128 scores to named concepts: this is a bottleneck, not a grounded one.
_base_ = [
    "../_base_/datasets/food101.py",
    "../_base_/schedules/adamw_cosine.py",
    "../_base_/default_runtime.py",
]
default_scope = "mmpretrain"

model = dict(
    type="ImageClassifier",
    data_preprocessor=dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]),
    backbone=dict(type="ResNet", depth=18),
    neck=dict(
        type="LinearNeck",
        in_channels=512,
        out_channels=128,
        gap_dim=2,
        norm_cfg=None,
        act_cfg=dict(type="Sigmoid"),
    ),
    head=dict(type="ConceptBottleneckHead", num_concepts=128, num_classes=101),
)

auto_scale_lr = dict(base_batch_size=32)

val_evaluator = [dict(type="Accuracy")]
test_evaluator = [dict(type="Accuracy")]
