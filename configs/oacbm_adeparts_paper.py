# oacbm_partattrimagenet.py with other data and towers, at a size that two CPU cores can train.
_base_ = [
    "_base_/models/oacbm_paper_siglip2.py",
    "_base_/datasets/adeparts.py",
    "_base_/schedules/adamw_cosine.py",
    "_base_/default_runtime.py",
]

model = dict(
    grounder=dict(
        backbone=dict(guidance="facebook/dinov2-with-registers-base", size=(224, 224), cache=True),
        adapter=dict(width=128, mirror=0.5),  # Mirrored features stand in for flipped photos.
        mask_head=dict(width=64),
        neck=dict(
            width=32,
            depth=1,
            window=4,
            heads=1,
            mlp_ratio=2,
            decoder_widths=(16,),
            sampled=16,
            with_cp=False,
        ),
    )
)
_base_.train_dataloader.dataset.pipeline[2].label_size = (48, 48)  # The size of the maps.

train_dataloader = dict(batch_size=4)
auto_scale_lr = dict(base_batch_size=4)

# It takes under a fiftieth of the steps, so it keeps the base schedule's higher rate.
train_cfg = dict(max_epochs=5, val_interval=5)
default_hooks = dict(checkpoint=dict(save_best="pred_all/seen", rule="greater"))
