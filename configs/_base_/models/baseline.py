# The towers of oacbm_siglip2.py, under any baseline. docs/reproducing.md describes each.
model = dict(
    type="OACBMSegmentor",
    grounder=dict(
        backbone=dict(
            type="CLIPBackbone",
            pretrained="google/siglip2-base-patch16-224",
            guidance=None,
            size=(224, 224),
            cache=True,
        ),
        concept_encoder=dict(type="TowerTextEncoder", pretrained="google/siglip2-base-patch16-224"),
        # "oacbm_mm::adeparts" puts our object mask in the place of background_threshold.
        mask_from=None,
    ),
)
