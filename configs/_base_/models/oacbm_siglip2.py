# Frozen SigLIP2 and DINOv2 under a small factorised neck: the model that trains on a laptop.
model = dict(
    type="OACBMSegmentor",
    grounder=dict(
        type="Grounder",
        backbone=dict(
            type="CLIPBackbone",
            pretrained="google/siglip2-base-patch16-224",
            guidance="facebook/dinov2-small",
            size=(224, 224),
            cache=True,
        ),
        concept_encoder=dict(type="TowerTextEncoder", pretrained="google/siglip2-base-patch16-224"),
        adapter=dict(width=128, depth=2, dropout=0.25, mirror=0.5),
        mask_head=dict(type="HCMaskHead", clusters=(8, 4, 1)),
        neck=dict(type="CostAggregationNeck", queries="factorised", width=32, depth=1, keep=8),
        query_dropout=0.05,
    ),
    head=dict(type="ConceptBottleneckHead", readout="patch"),
)
