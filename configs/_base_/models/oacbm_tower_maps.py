# What `oacbm fit --untrained` scores. Each map is frozen SigLIP2's own cosine with a part's name,
# attributes are read zero-shot under it, and the whole photo is the object.
model = dict(
    type="OACBMClassifier",
    grounder=dict(
        type="Grounder",
        # cache=True runs the tower once a photo, not once an epoch, for 0.3 MB of disk each.
        backbone=dict(
            type="CLIPBackbone", pretrained="google/siglip2-base-patch16-224", cache=False
        ),
        concept_encoder=dict(type="TowerTextEncoder", pretrained="google/siglip2-base-patch16-224"),
        adapter=None,
        mask_head=None,
        neck=dict(
            type="CostAggregationNeck",
            queries="factorised",
            depth=0,
            learned_cost=False,
            edge_aware=False,
        ),
        frozen=True,
    ),
    head=dict(type="ConceptBottleneckHead", readout="patch"),
)
