auto_scale_lr = dict(base_batch_size=8)
custom_hooks = [
    dict(type='VocabularyHook'),
    dict(type='ExactResumeHook'),
    dict(type='PlainParamGroupsHook'),
]
custom_imports = dict(imports=[
    'oacbm_mm',
])
data = dict(data_root='data/cub50', type='CUBDataset')
default_hooks = dict(
    checkpoint=dict(interval=1, max_keep_ckpts=2, type='AtomicCheckpointHook'),
    logger=dict(interval=20, type='LoggerHook'),
    param_scheduler=dict(type='ParamSchedulerHook'),
    sampler_seed=dict(type='DistSamplerSeedHook'),
    timer=dict(type='IterTimerHook'),
    visualization=dict(type='ConceptVisualizationHook'))
default_scope = 'mmpretrain'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
load_from = None
log_level = 'WARNING'
log_processor = dict(by_epoch=True, window_size=20)
model = dict(
    grounder=dict(
        adapter=dict(depth=1, dropout=0.25, mirror=0.5, width=8),
        attributes=None,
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
            pretrained='towers/siglip', type='TowerTextEncoder'),
        exclusive=False,
        mask_head=dict(
            clusters=(
                2,
                1,
            ), single=True, type='HCMaskHead', width=8),
        neck=dict(
            depth=1,
            keep=None,
            queries='joint',
            type='CostAggregationNeck',
            width=8),
        query_dropout=0.25,
        type='Grounder'),
    head=dict(
        distil=1.0,
        joint=[
            'patch',
            'patch-10',
            'patch-5',
        ],
        label_smoothing=0.1,
        prefer_positive=True,
        readout='patch',
        type='ConceptBottleneckHead',
        variants=[
            dict(readout='patch'),
            dict(concepts_per_class=10, readout='patch'),
            dict(concepts_per_class=5, readout='patch'),
            dict(readout='cls'),
            dict(readout='patch_guided'),
        ]),
    loss=dict(what=60.0),
    type='OACBMClassifier')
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
        data_root='birds',
        pipeline=[
            dict(type='LoadPhoto'),
            dict(type='LoadConceptAnnotations'),
            dict(annotations=False, size=(
                64,
                64,
            ), type='ResizePhoto'),
            dict(task='cls', type='PackConceptInputs'),
        ],
        split='test',
        test_mode=True,
        type='CUBDataset'),
    num_workers=0,
    persistent_workers=False,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = [
    dict(type='ConceptAccuracy'),
    dict(type='PointingMetric'),
]
test_pipeline = [
    dict(type='LoadPhoto'),
    dict(type='LoadConceptAnnotations'),
    dict(annotations=False, size=(
        224,
        224,
    ), type='ResizePhoto'),
    dict(task='cls', type='PackConceptInputs'),
]
train_cfg = dict(max_epochs=3, type='EpochBasedTrainLoop', val_interval=3)
train_dataloader = dict(
    batch_size=4,
    dataset=dict(
        data_root='birds',
        holdout=None,
        pipeline=[
            dict(type='LoadPhoto'),
            dict(type='LoadConceptAnnotations'),
            dict(size=(
                64,
                64,
            ), type='ResizePhoto'),
            dict(task='cls', type='PackConceptInputs'),
        ],
        split='train',
        type='CUBDataset'),
    num_workers=0,
    persistent_workers=False,
    sampler=dict(shuffle=True, type='DefaultSampler'))
train_pipeline = [
    dict(type='LoadPhoto'),
    dict(type='LoadConceptAnnotations'),
    dict(size=(
        224,
        224,
    ), type='ResizePhoto'),
    dict(task='cls', type='PackConceptInputs'),
]
val_cfg = None
val_dataloader = None
val_evaluator = None
visualizer = dict(
    type='Visualizer', vis_backends=[
        dict(type='LocalVisBackend'),
    ])
