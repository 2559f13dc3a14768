# Our head in a stock mmpretrain ImageClassifier, with a Grounder as the backbone.
# ImageClassifier applies only the class loss. To learn from masks, keypoints or attributes too, use
# OACBMClassifier.
_base_ = [
    "../_base_/datasets/food101.py",
    "../_base_/schedules/adamw_cosine.py",
    "../_base_/default_runtime.py",
]
default_scope = "mmpretrain"

model = dict(
    type="ImageClassifier",
    data_preprocessor=dict(type="ClsDataPreprocessor"),
    backbone=dict(
        type="Grounder",
        backbone=dict(type="CLIPBackbone", pretrained="google/siglip2-base-patch16-224"),
        concept_encoder=dict(type="TowerTextEncoder", pretrained="google/siglip2-base-patch16-224"),
        neck=dict(type="CostAggregationNeck", depth=0, learned_cost=False, edge_aware=False),
        frozen=True,
    ),
    head=dict(type="ConceptBottleneckHead", readout="patch"),  # The tree gives it its size.
)

optim_wrapper = dict(optimizer=dict(lr=2e-2, weight_decay=1e-3))
auto_scale_lr = dict(base_batch_size=32)

val_evaluator = [dict(type="Accuracy")]
test_evaluator = [dict(type="Accuracy")]
