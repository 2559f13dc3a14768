# Our backbone, neck and mask head in a stock mmseg EncoderDecoder, under a stock decode head.
# That head has one fixed output a concept, so it never predicts an unseen one.
_base_ = [
    "../_base_/datasets/adeparts.py",
    "../_base_/schedules/adamw_cosine.py",
    "../_base_/default_runtime.py",
]

model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="PhotoPreprocessor"),
    backbone=dict(
        type="CLIPBackbone",
        pretrained="google/siglip2-base-patch16-224",
        guidance="facebook/dinov2-small",
        size=(224, 224),
        cache=True,
    ),
    # It hands on the backbone's two maps, and then the logits of its queries.
    neck=dict(
        type="CostAggregationNeck",
        text_channels=768,
        guidance_channels=384,
        concept_encoder=dict(type="TowerTextEncoder", pretrained="google/siglip2-base-patch16-224"),
        queries="joint",
        learned_cost=True,
        keep=8,
    ),
    decode_head=dict(
        type="FCNHead",
        in_channels=74,  # The tree's 73 seen concepts, then "anything else".
        channels=128,
        num_convs=1,
        kernel_size=1,
        concat_input=False,
        num_classes=88,  # All 87 concepts, then background.
        ignore_index=-1,
        norm_cfg=dict(type="BN"),
        loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=True),
    ),
    auxiliary_head=dict(type="HCMaskHead", in_channels=384, in_index=1),
    test_cfg=dict(mode="whole"),
)

train_cfg = dict(max_epochs=4, val_interval=4)
val_evaluator = [dict(type="HIoUMetric")]
test_evaluator = [dict(type="HIoUMetric")]
