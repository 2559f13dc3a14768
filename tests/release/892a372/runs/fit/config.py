# Written by oacbm. `oacbm train` and `oacbm test` run it as it is; edit a copy.
_base_ = [
    'oacbm_mm::_base_/models/oacbm_siglip2.py',
    'oacbm_mm::_base_/schedules/adamw_cosine.py',
    'oacbm_mm::_base_/default_runtime.py',
]
default_scope = 'mmseg'
randomness = dict(seed=0)
model = dict(
    type='OACBMSegmentor',
    grounder=dict(
        query_dropout=0.0,
        backbone=dict(pretrained='towers/siglip', guidance='towers/dinov2', size=(64, 64)),
        concept_encoder=dict(pretrained='towers/siglip'),
        adapter=dict(width=8, depth=1),
        mask_head=dict(clusters=(2, 1), width=8),
        neck=dict(width=8),
    ),
)
test_dataloader = dict(
    batch_size=4,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='UserDataset',
        data_root='/tmp/release/shapes',
        split='train',
        concepts='/tmp/release/runs/fit/concepts.csv',
        holdout=dict(fraction=0.2, seed=0, take='held'),
        test_mode=True,
        pipeline=[
            dict(type='LoadPhoto', max_side=1024),
            dict(type='LoadConceptAnnotations'),
            dict(type='ResizePhoto', size=(56, 56), annotations=False),
            dict(type='PackConceptInputs', task='seg'),
        ],
    ),
)
test_evaluator = [dict(type='HIoUMetric'), dict(type='ConceptAccuracy')]
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=True),
    dataset=dict(
        type='UserDataset',
        data_root='/tmp/release/shapes',
        split='train',
        concepts='/tmp/release/runs/fit/concepts.csv',
        holdout=dict(fraction=0.2, seed=0, take='rest'),
        test_mode=False,
        pipeline=[
            dict(type='LoadPhoto', max_side=1024),
            dict(type='LoadConceptAnnotations'),
            dict(type='ResizePhoto', size=(56, 56), label_size=(16, 16)),
            dict(type='PackConceptInputs', task='seg'),
        ],
    ),
)
train_cfg = dict(max_epochs=2)
optim_wrapper = dict(optimizer=dict(lr=0.002))
auto_scale_lr = dict(base_batch_size=4)
val_cfg = None
