"""From a batch of the data loader to the pixels that our backbones take: RGB in 0..255.

Packers note a sample's `pixel_format`. A stock preprocessor is adapted as soon as its model is
given a backbone that has `normalises_inputs`.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseDataPreprocessor, BaseModel
from mmengine.structures import PixelData
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

import oacbm_mm.datasets.stock  # noqa: F401  Stock packers note the format too.
from oacbm_mm.errors import UserError
from oacbm_mm.registry import register

Batch = dict[str, Any]
Shape = tuple[int, ...]

_SWAP_FLAGS = ("channel_conversion", "to_rgb", "_channel_conversion")  # mmseg, mmpretrain, mmengine


@register("MODELS")
class PhotoPreprocessor(BaseDataPreprocessor):
    """Stacks photos of one size into float RGB in 0..255. Each tower normalises for itself.

    A photo that no packer made is taken as RGB.

    Args:
        batch_augments: Must be None. `ImageClassifier` passes its `train_cfg` here.
    """

    def __init__(self, non_blocking: bool = False, batch_augments: Any = None) -> None:
        super().__init__(non_blocking)
        if batch_augments:
            raise UserError("PhotoPreprocessor has no batch_augments. Use ClsDataPreprocessor.")

    def forward(self, data: Any, training: bool = False) -> Batch:
        data = self.cast_data(data)
        samples = data.get("data_samples")
        return {"inputs": _stack_rgb(data["inputs"], samples), "data_samples": samples}


def _stack_rgb(photos: Sequence[Tensor], samples: Any, swapped: bool = False) -> Tensor:
    """Stack photos as RGB. `swapped` says that their channels were reversed since packing."""
    photos = list(photos)
    if len({photo.shape for photo in photos}) > 1:
        raise UserError("The photos of a batch differ in size. Add ResizePhoto to the pipeline.")
    for index, sample in enumerate(samples or ()):
        if (packed_as := sample.get("pixel_format")) == "normalised":
            raise UserError("Remove Normalize from the pipeline: the backbone normalises itself.")
        if packed_as == ("rgb" if swapped else "bgr"):
            photos[index] = photos[index].flip(0)
        if packed_as:
            sample.set_metainfo({"pixel_format": "rgb"})
    return torch.stack(photos).float()


def _adapt_stock_preprocessor(model: nn.Module, name: str, child: nn.Module | None) -> None:
    """Turn a stock preprocessor's normalisation off, and have `_finish_batch` follow it."""
    if not isinstance(model, BaseModel) or child is None:
        return
    stock: Any = getattr(model, "data_preprocessor", None)
    if not hasattr(stock, "_enable_normalize") or hasattr(stock, "_finish_hook"):
        return
    if any(getattr(module, "normalises_inputs", False) for module in child.modules()):
        stock._enable_normalize = False
        if getattr(stock, "size", ()) is None:  # mmseg refuses to train with neither.
            stock.size_divisor = stock.size_divisor or 1
        # Our own models stretch a prediction over the photo, so it must cover no padding.
        finish = partial(_finish_batch, unpad=hasattr(model, "set_vocabulary"))
        stock._finish_hook = stock.register_forward_hook(finish, with_kwargs=True)


def _finish_batch(stock: Any, args: Any, kwargs: Any, batch: Batch, unpad: bool) -> Batch:
    """Put the channels in order, and keep the labels on their pixels under padding."""
    given = dict(zip(("data", "training"), args, strict=False), **kwargs)
    sizes = [tuple(photo.shape[-2:]) for photo in given["data"]["inputs"]]
    photos, samples = batch["inputs"], stock.cast_data(batch["data_samples"])
    padded, training = tuple(photos.shape[-2:]), given.get("training")
    if training and samples and set(sizes) != {padded}:
        originals = stock.cast_data(given["data"]["data_samples"])
        for sample, original, size in zip(samples, originals, sizes, strict=True):
            ignore_index = original.get("ignore_index", getattr(stock, "seg_pad_val", -1))
            sample.set_data(_padded_maps(original, size, padded, ignore_index))
            sample.set_metainfo({"img_shape": padded, "pad_shape": padded})  # the points' frame
    elif unpad and not training:
        photos = [photo[:, :h, :w] for photo, (h, w) in zip(photos, sizes, strict=True)]
        for sample in samples or ():
            sample.pop("img_padding_size", None)
    swapped = any(getattr(stock, flag, False) for flag in _SWAP_FLAGS)
    return {"inputs": _stack_rgb(photos, samples, swapped), "data_samples": samples}


def _padded_maps(sample: Any, size: Shape, padded: Shape, ignore_index: int) -> Batch:
    """Give the sample's label maps at the photo's size, with ignored pixels up to `padded`."""
    margins, fields = (0, padded[1] - size[1], 0, padded[0] - size[0]), {}
    for key, ignored in (("gt_sem_seg", ignore_index), ("gt_object_mask", -1)):
        if key in sample:
            maps = F.interpolate(sample.get(key).data[None].float(), size, mode="nearest-exact")
            fields[key] = PixelData(data=F.pad(maps[0].long(), margins, value=ignored))
    return fields


register_module_module_registration_hook(_adapt_stock_preprocessor)
