# Our backbone in a stock mmseg EncoderDecoder, with a stock head and metric.
# The head has one fixed output a concept, so it never predicts an unseen one.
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
    decode_head=dict(
        type="FCNHead",
        # Output 1 is the guidance tower's map, and output 0 the image-text tower's.
        in_index=[1, 0],
        in_channels=[384, 768],
        input_transform="resize_concat",
        channels=128,
        num_convs=1,
        concat_input=False,
        num_classes=88,  # The tree's 87 concepts, then background.
        ignore_index=-1,
        norm_cfg=dict(type="BN"),
        loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=True),
    ),
    test_cfg=dict(mode="whole"),
)

val_evaluator = [dict(type="IoUMetric", ignore_index=-1)]
test_evaluator = [dict(type="IoUMetric", ignore_index=-1)]
