auto_scale_lr = dict(base_batch_size=4)
custom_hooks = [
    dict(type='VocabularyHook'),
    dict(type='ExactResumeHook'),
    dict(type='PlainParamGroupsHook'),
    dict(type='ProgressBarHook'),
]
custom_imports = dict(imports=[
    'oacbm_mm',
])
default_hooks = dict(
    checkpoint=dict(interval=1, max_keep_ckpts=2, type='AtomicCheckpointHook'),
    logger=dict(interval=20, type='LoggerHook'),
    param_scheduler=dict(type='ParamSchedulerHook'),
    sampler_seed=dict(type='DistSamplerSeedHook'),
    timer=dict(type='IterTimerHook'),
    visualization=dict(interval=1, type='ConceptVisualizationHook'))
default_scope = 'mmseg'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
experiment_name = 'config_2e3f3f'
launcher = 'none'
load_from = None
log_level = 'INFO'
log_processor = dict(by_epoch=True, window_size=20)
model = dict(
    calibrate=True,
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
            pretrained='towers/siglip', type='TowerTextEncoder'),
        mask_head=dict(clusters=(
            2,
            1,
        ), type='HCMaskHead', width=8),
        neck=dict(
            depth=1,
            keep=8,
            queries='factorised',
            type='CostAggregationNeck',
            width=8),
        query_dropout=0.0,
        type='Grounder'),
    head=dict(joint=False, readout='patch', type='ConceptBottleneckHead'),
    proposer=None,
    type='OACBMSegmentor')
optim_wrapper = dict(
    clip_grad=dict(max_norm=2.0),
    optimizer=dict(fused=True, lr=0.002, type='AdamW', weight_decay=0.05),
    type='OptimWrapper')
param_scheduler = [
    dict(by_epoch=False, end=60, start_factor=0.05, type='LinearLR'),
    dict(by_epoch=False, eta_min=0.0, type='CosineAnnealingLR'),
]
randomness = dict(deterministic=False, seed=0)
resume = False
test_cfg = None
test_dataloader = None
test_evaluator = None
train_cfg = dict(max_epochs=2, type='EpochBasedTrainLoop', val_interval=4)
train_dataloader = dict(
    batch_size=4,
    dataset=dict(
        concepts='/tmp/release941touoo/runs/fit/concepts.csv',
        data_root='/tmp/release941touoo/shapes',
        each_object=True,
        format='partimagenet',
        holdout=dict(fraction=0.2, seed=0, take='rest'),
        pipeline=[
            dict(max_side=1024, type='LoadPhoto'),
            dict(type='LoadConceptAnnotations'),
            dict(label_size=(
                16,
                16,
            ), size=(
                56,
                56,
            ), type='ResizePhoto'),
            dict(task='seg', type='PackConceptInputs'),
        ],
        split='train',
        test_mode=False,
        type='UserDataset'),
    num_workers=0,
    sampler=dict(shuffle=True, type='DefaultSampler'))
val_cfg = None
visualizer = dict(
    name='visualizer_2e3f3f',
    type='Visualizer',
    vis_backends=[
        dict(type='LocalVisBackend'),
    ])
work_dir = '/tmp/release941touoo/runs/fit/training'
