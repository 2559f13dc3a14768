# The same on towers that anyone can download: SigLIP2, and SmolLM2 aligned with its text tower.
_base_ = ["oacbm_paper.py"]

model = dict(
    grounder=dict(
        backbone=dict(pretrained="google/siglip2-base-patch16-224"),
        concept_encoder=dict(
            pretrained="HuggingFaceTB/SmolLM2-360M-Instruct",
            dtype="float32",  # Its own bfloat16 is slow on most CPUs.
            adapter=None,
            align="google/siglip2-base-patch16-224",
            phrases=8000,  # Twice the default places left-out phrases better.
        ),
    ),
    # An aligned Llama places new texts less exactly than those of training.
    unseen_offset=1.0,
    object_scale=100.0,
)
