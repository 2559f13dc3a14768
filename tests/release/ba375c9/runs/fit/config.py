# Written by oacbm. `oacbm train` and `oacbm test` run it as it is; edit a copy.
_base_ = [
    'oacbm_mm::_base_/models/oacbm_siglip2.py',
    'oacbm_mm::_base_/schedules/adamw_cosine.py',
    'oacbm_mm::_base_/default_runtime.py',
]
auto_scale_lr = dict(base_batch_size=4)
model = dict(
    calibrate=True,
    grounder=dict(
        adapter=dict(depth=1, width=8),
        backbone=dict(
            guidance='towers/dinov2',
            pretrained='towers/siglip',
            size=(
                64,
                64,
            )),
        concept_encoder=dict(pretrained='towers/siglip'),
        mask_head=dict(clusters=(
            2,
            1,
        ), width=8),
        neck=dict(width=8),
        query_dropout=0.0),
    proposer=None)
test_dataloader = dict(
    batch_size=4,
    dataset=dict(
        concepts='/tmp/release941touoo/runs/fit/concepts.csv',
        data_root='/tmp/release941touoo/shapes',
        each_object=True,
        format='partimagenet',
        holdout=dict(fraction=0.2, seed=0, take='held'),
        pipeline=[
            dict(max_side=1024, type='LoadPhoto'),
            dict(type='LoadConceptAnnotations'),
            dict(annotations=False, size=(
                56,
                56,
            ), type='ResizePhoto'),
            dict(task='seg', type='PackConceptInputs'),
        ],
        split='train',
        test_mode=True,
        type='UserDataset'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = [
    dict(type='HIoUMetric'),
    dict(type='ConceptAccuracy'),
]
train_cfg = dict(max_epochs=2)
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
