# For class labels alone. Linear probes on frozen DINOv2 find the object and its parts, SigLIP2 and
# the pixels read each attribute there, and the head's weights have the tree's signs. All is fitted
# at once, so use it with schedules/fitted.py.
model = dict(
    type="OACBMClassifier",
    grounder=dict(
        type="Grounder",
        backbone=dict(
            type="CLIPBackbone",
            pretrained="google/siglip2-base-patch16-224",
            guidance="facebook/dinov2-base",
            size=(224, 224),
            cache=True,
        ),
        concept_encoder=dict(type="TowerTextEncoder", pretrained="google/siglip2-base-patch16-224"),
        mask_head=dict(type="ProbeMaskHead"),
        neck=dict(type="ProbeNeck"),
        attributes=dict(type="AttributeReader"),
    ),
    head=dict(type="ConceptBottleneckHead", readout="patch"),
    calibrate=True,
)
