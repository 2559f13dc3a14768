# What `oacbm demo` runs, on the photos that it draws. Three of their ten objects are unseen.
_base_ = ["_base_/recipes/masks.py", "_base_/default_runtime.py"]

data = dict(type="PartSegDataset", data_root="work_dirs/demo/data")
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        **data,
        split="train",
        pipeline=[
            dict(type="LoadPhoto"),
            dict(type="LoadConceptAnnotations"),
            dict(type="ResizePhoto", size=(224, 224), label_size=(64, 64)),
            dict(type="PackConceptInputs", task="seg"),
        ],
    ),
)
test_dataloader = dict(
    batch_size=4,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        **data,
        split="val",
        test_mode=True,
        pipeline=[
            dict(type="LoadPhoto"),
            dict(type="LoadConceptAnnotations"),
            dict(type="ResizePhoto", size=(224, 224), annotations=False),
            dict(type="PackConceptInputs", task="seg"),
        ],
    ),
)
test_evaluator = [
    dict(type="HIoUMetric"),
    dict(type="ConceptAccuracy"),
    dict(type="ScorecardMetric"),
]

train_cfg = dict(max_epochs=20)
auto_scale_lr = dict(base_batch_size=4)
val_cfg = None  # The last epoch is kept, so the scored photos choose nothing.
