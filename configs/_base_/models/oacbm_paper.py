# The paper's model: CLIP and Llama 3, aligned by LLM2CLIP, under CAT-Seg's full-size neck.
# docs/method.md says which settings are CAT-Seg's, which PartCATSeg's and which ours.
# Llama 3 is a 16 GB download. It encodes each text once, and inference then does without it.
model = dict(
    type="OACBMSegmentor",
    grounder=dict(
        type="Grounder",
        backbone=dict(
            type="CLIPBackbone",
            pretrained="microsoft/LLM2CLIP-Openai-B-16",
            guidance="facebook/dinov2-base",
        ),
        concept_encoder=dict(
            type="LlamaConceptEncoder",
            pretrained="microsoft/LLM2CLIP-Llama-3-8B-Instruct-CC-Finetuned",
            adapter="microsoft/LLM2CLIP-Openai-B-16",
            device=None,  # "cpu" keeps the Llama off the GPUs.
        ),
        adapter=dict(width=256, depth=2, dropout=0.25),
        mask_head=dict(type="HCMaskHead", width=128, clusters=(8, 4, 1), edge_aware=False),
        # A photo of 384 px gives 27 by 27 patches of guidance, and maps of 108 by 108.
        neck=dict(
            type="CostAggregationNeck",
            queries="joint",
            disentangled=True,
            keep=256,
            width=128,
            depth=2,
            window=9,
            heads=4,
            mlp_ratio=4,
            decoder_widths=(64, 32),
            with_cp=True,
        ),
        query_dropout=0.05,
    ),
    head=dict(type="ConceptBottleneckHead", readout="patch"),
    proposer=dict(type="DetectorProposer"),
    context_scale=6.0,  # Ours. To leave it out, set it to 0 and unseen_offset to 2.
)
