auto_scale_lr = dict(base_batch_size=32)
custom_hooks = [
    dict(type='VocabularyHook'),
    dict(type='ExactResumeHook'),
    dict(type='PlainParamGroupsHook'),
]
custom_imports = dict(imports=[
    'oacbm_mm',
])
data = dict(
    concepts='oacbm_mm::food101',
    data_root='data/food-101',
    dataset=dict(type='Food101'),
    type='ConceptLabelDataset')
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
    backbone=dict(
        base_channels=8,
        depth=18,
        dilations=(1, ),
        num_stages=1,
        out_indices=(0, ),
        stem_channels=8,
        strides=(1, ),
        type='ResNet'),
    data_preprocessor=dict(
        mean=[
            123.675,
            116.28,
            103.53,
        ], std=[
            58.395,
            57.12,
            57.375,
        ]),
    head=dict(
        concepts_per_class=4,
        num_classes=5,
        num_concepts=16,
        type='ConceptBottleneckHead'),
    neck=dict(
        act_cfg=dict(type='Sigmoid'),
        gap_dim=2,
        in_channels=8,
        norm_cfg=None,
        out_channels=16,
        type='LinearNeck'),
    type='ImageClassifier')
optim_wrapper = dict(
    clip_grad=dict(max_norm=2.0),
    optimizer=dict(fused=True, lr=0.05, type='AdamW', weight_decay=0.05),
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
        concepts='models/probes.csv',
        dataset=dict(data_root='folders/val', type='CustomDataset'),
        pipeline=[
            dict(type='LoadPhoto'),
            dict(size=(
                64,
                64,
            ), type='ResizePhoto'),
            dict(task='cls', type='PackConceptInputs'),
        ],
        type='ConceptLabelDataset'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = [
    dict(type='Accuracy'),
]
test_pipeline = [
    dict(type='LoadPhoto'),
    dict(size=(
        224,
        224,
    ), type='ResizePhoto'),
    dict(task='cls', type='PackConceptInputs'),
]
train_cfg = dict(max_epochs=10, type='EpochBasedTrainLoop', val_interval=10)
train_dataloader = dict(
    batch_size=4,
    dataset=dict(
        concepts='models/probes.csv',
        dataset=dict(data_root='folders/train', type='CustomDataset'),
        pipeline=[
            dict(type='LoadPhoto'),
            dict(size=(
                64,
                64,
            ), type='ResizePhoto'),
            dict(task='cls', type='PackConceptInputs'),
        ],
        type='ConceptLabelDataset'),
    num_workers=0,
    sampler=dict(shuffle=True, type='DefaultSampler'))
train_pipeline = [
    dict(type='LoadPhoto'),
    dict(size=(
        224,
        224,
    ), type='ResizePhoto'),
    dict(task='cls', type='PackConceptInputs'),
]
val_cfg = dict(type='ValLoop')
val_dataloader = dict(
    batch_size=4,
    dataset=dict(
        concepts='models/probes.csv',
        dataset=dict(data_root='folders/val', type='CustomDataset'),
        pipeline=[
            dict(type='LoadPhoto'),
            dict(size=(
                64,
                64,
            ), type='ResizePhoto'),
            dict(task='cls', type='PackConceptInputs'),
        ],
        type='ConceptLabelDataset'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = [
    dict(type='Accuracy'),
]
visualizer = dict(
    type='Visualizer', vis_backends=[
        dict(type='LocalVisBackend'),
    ])
