auto_scale_lr = dict(base_batch_size=4)
custom_hooks = [
    dict(type='VocabularyHook'),
    dict(type='ExactResumeHook'),
    dict(type='PlainParamGroupsHook'),
]
custom_imports = dict(imports=[
    'oacbm_mm',
])
data = dict(data_root='data/ade-parts', type='PartSegDataset')
default_hooks = dict(
    checkpoint=dict(
        interval=1,
        max_keep_ckpts=2,
        rule='greater',
        save_best='pred_all/seen',
        type='AtomicCheckpointHook'),
    logger=dict(interval=20, type='LoggerHook'),
    param_scheduler=dict(type='ParamSchedulerHook'),
    sampler_seed=dict(type='DistSamplerSeedHook'),
    timer=dict(type='IterTimerHook'),
    visualization=dict(type='ConceptVisualizationHook'))
default_scope = 'mmseg'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
load_from = None
log_level = 'WARNING'
log_processor = dict(by_epoch=True, window_size=20)
model = dict(
    context_scale=6.0,
    grounder=dict(
        adapter=dict(depth=1, dropout=0.25, mirror=0.5, width=8),
        backbone=dict(
            cache=True,
            guidance='towers/dinov2',
            pretrained='towers/siglip',
            size=(
                64,
                64,
            ),
            type='CLIPBackbone'),
        concept_encoder=dict(
            adapter=None,
            align='towers/siglip',
            device=None,
            dtype='float32',
            phrases=200,
            pretrained='towers/llama',
            type='LlamaConceptEncoder'),
        mask_head=dict(
            clusters=(
                2,
                1,
            ), edge_aware=False, type='HCMaskHead', width=8),
        neck=dict(
            decoder_widths=(8, ),
            depth=1,
            disentangled=True,
            heads=1,
            keep=256,
            mlp_ratio=2,
            queries='joint',
            sampled=16,
            type='CostAggregationNeck',
            width=8,
            window=4,
            with_cp=False),
        query_dropout=0.05,
        type='Grounder'),
    head=dict(joint=False, readout='patch', type='ConceptBottleneckHead'),
    object_scale=100.0,
    proposer=None,
    type='OACBMSegmentor',
    unseen_offset=1.0)
optim_wrapper = dict(
    clip_grad=dict(max_norm=2.0),
    optimizer=dict(fused=True, lr=0.002, type='AdamW', weight_decay=0.05),
    type='OptimWrapper')
param_scheduler = [
    dict(by_epoch=False, end=2, start_factor=0.05, type='LinearLR'),
    dict(by_epoch=False, eta_min=0.0, type='CosineAnnealingLR'),
]
randomness = dict(deterministic=False, seed=0)
resume = False
test_cfg = dict(type='TestLoop')
test_dataloader = dict(
    batch_size=4,
    dataset=dict(
        data_root='shapes',
        pipeline=[
            dict(type='LoadPhoto'),
            dict(type='LoadConceptAnnotations'),
            dict(annotations=False, size=(
                64,
                64,
            ), type='ResizePhoto'),
            dict(task='seg', type='PackConceptInputs'),
        ],
        split='val',
        test_mode=True,
        type='PartSegDataset'),
    num_workers=0,
    persistent_workers=False,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = [
    dict(type='HIoUMetric'),
    dict(type='ConceptAccuracy'),
]
test_pipeline = [
    dict(type='LoadPhoto'),
    dict(type='LoadConceptAnnotations'),
    dict(annotations=False, size=(
        336,
        336,
    ), type='ResizePhoto'),
    dict(task='seg', type='PackConceptInputs'),
]
train_cfg = dict(max_epochs=20, type='EpochBasedTrainLoop', val_interval=20)
train_dataloader = dict(
    batch_size=4,
    dataset=dict(
        data_root='shapes',
        holdout=dict(fraction=0.05, take='rest'),
        pipeline=[
            dict(type='LoadPhoto'),
            dict(type='LoadConceptAnnotations'),
            dict(label_size=(
                16,
                16,
            ), size=(
                64,
                64,
            ), type='ResizePhoto'),
            dict(task='seg', type='PackConceptInputs'),
        ],
        split='train',
        type='PartSegDataset'),
    num_workers=0,
    persistent_workers=False,
    sampler=dict(shuffle=True, type='DefaultSampler'))
train_pipeline = [
    dict(type='LoadPhoto'),
    dict(type='LoadConceptAnnotations'),
    dict(label_size=(
        96,
        96,
    ), size=(
        336,
        336,
    ), type='ResizePhoto'),
    dict(task='seg', type='PackConceptInputs'),
]
val_cfg = dict(type='ValLoop')
val_dataloader = dict(
    batch_size=4,
    dataset=dict(
        data_root='shapes',
        holdout=dict(fraction=0.05, take='held'),
        pipeline=[
            dict(type='LoadPhoto'),
            dict(type='LoadConceptAnnotations'),
            dict(annotations=False, size=(
                64,
                64,
            ), type='ResizePhoto'),
            dict(task='seg', type='PackConceptInputs'),
        ],
        split='train',
        test_mode=True,
        type='PartSegDataset'),
    num_workers=0,
    persistent_workers=False,
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = [
    dict(type='HIoUMetric'),
    dict(type='ConceptAccuracy'),
]
visualizer = dict(
    type='Visualizer', vis_backends=[
        dict(type='LocalVisBackend'),
    ])
