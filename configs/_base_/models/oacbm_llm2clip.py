# The paper's model with no learned cost, guidance or checkpointing. It is here for the configs that
# inherit from it: start a new one from oacbm_paper.py.
model = dict(
    type="OACBMSegmentor",
    grounder=dict(
        type="Grounder",
        backbone=dict(type="CLIPBackbone", pretrained="microsoft/LLM2CLIP-Openai-B-16"),
        concept_encoder=dict(
            type="LlamaConceptEncoder",
            pretrained="microsoft/LLM2CLIP-Llama-3-8B-Instruct-CC-Finetuned",
            adapter="microsoft/LLM2CLIP-Openai-B-16",
        ),
        prompts=dict(concept=["{part}: {attribute}"]),
        adapter=None,
        mask_head=dict(type="HCMaskHead", width=128, clusters=(8, 4, 1), edge_aware=False),
        # A photo of 384 px gives 24 by 24 patches, and maps of 96 by 96.
        neck=dict(
            type="CostAggregationNeck",
            queries="joint",
            width=128,
            depth=2,
            window=12,
            heads=4,
            mlp_ratio=4,
            decoder_widths=(64, 32),
        ),
    ),
    head=dict(type="ConceptBottleneckHead", readout="patch", joint=False),
)
