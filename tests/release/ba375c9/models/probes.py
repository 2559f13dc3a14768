# Written by oacbm. `oacbm train` and `oacbm test` run it as it is; edit a copy.
_base_ = [
    'oacbm_mm::_base_/models/oacbm_probes.py',
    'oacbm_mm::_base_/schedules/fitted.py',
    'oacbm_mm::_base_/default_runtime.py',
]
default_scope = 'mmpretrain'
model = dict(
    grounder=dict(
        backbone=dict(
            guidance='towers/dinov2',
            pretrained='towers/siglip',
            size=(
                64,
                64,
            )),
        concept_encoder=dict(pretrained='towers/siglip')),
    proposer=None)
test_dataloader = dict(
    batch_size=4,
    dataset=dict(
        concepts='models/probes.csv',
        data_root='folders/val',
        each_object=True,
        format='folders',
        pipeline=[
            dict(max_side=1024, type='LoadPhoto'),
            dict(type='LoadConceptAnnotations'),
            dict(annotations=False, size=(
                56,
                56,
            ), type='ResizePhoto'),
            dict(task='cls', type='PackConceptInputs'),
        ],
        split=None,
        test_mode=True,
        type='UserDataset'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = [
    dict(type='ConceptAccuracy'),
]
train_dataloader = dict(
    batch_size=8,
    dataset=dict(
        concepts='models/probes.csv',
        data_root='folders/train',
        each_object=True,
        format='folders',
        pipeline=[
            dict(max_side=1024, type='LoadPhoto'),
            dict(type='LoadConceptAnnotations'),
            dict(size=(
                56,
                56,
            ), type='ResizePhoto'),
            dict(task='cls', type='PackConceptInputs'),
        ],
        split=None,
        test_mode=False,
        type='UserDataset'),
    num_workers=0,
    sampler=dict(shuffle=True, type='DefaultSampler'))
