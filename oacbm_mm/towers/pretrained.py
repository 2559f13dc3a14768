"""Loading weights: from disk, quietly, completely, and without running code."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import is_zipfile

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoTokenizer
from transformers.utils import logging

from oacbm_mm.errors import UserError, raise_if_shortage
from oacbm_mm.io.storage import refuse_damaged

from .weights import Weights

PixelStatistics = tuple[list[float], list[float]]


@contextmanager
def reading(weights: Weights) -> Iterator[None]:
    """Silence reports on unused tensors, and name the weights when their files are bad."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        # Building a model draws random numbers; a seeded run must not depend on when it happens.
        with torch.random.fork_rng(devices=[]):
            yield
    except UserError:
        raise
    except UnpicklingError:
        raise UserError(
            f"{weights.name} is damaged or holds more than tensors, and pickled code is never "
            "run. Use a safetensors copy of these weights."
        ) from None
    except (SafetensorError, OSError, RuntimeError, EOFError, ValueError) as error:
        raise_if_shortage(error)
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{weights.name} could not be loaded from {weights.folder} ({cause}). "
            "Download or save it again."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _refuse_missing(weights: Weights, keys: Collection[str]) -> None:
    if keys:
        raise UserError(
            f"{weights.name} lacks {len(keys)} tensors of the shape that its config asks for, "
            f"such as {min(keys)}. Name a complete checkpoint."
        )


def load_model(
    model_class: Any, weights: Weights, config: Any, dtype: torch.dtype = torch.float32
) -> Any:
    """Load the part of the checkpoint that `model_class` needs, in evaluation mode."""
    for path in weights.tensor_files():
        if path.suffix != ".safetensors":
            refuse_damaged(path)
    with reading(weights):
        model, report = model_class.from_pretrained(
            weights.folder,
            config=config,
            dtype=dtype,
            local_files_only=True,
            weights_only=True,
            ignore_mismatched_sizes=True,  # Refused below, by name.
            output_loading_info=True,
        )
    misshapen = [key for key, *_ in report["mismatched_keys"]]
    _refuse_missing(weights, [*report["missing_keys"], *misshapen])
    return model


def read_tensors(weights: Weights, files: Iterable[Path]) -> dict[str, Tensor]:
    """Read all tensors of the files, memory-mapped, so that unused ones cost nothing."""
    tensors: dict[str, Tensor] = {}
    with reading(weights):
        for path in files:
            if path.suffix == ".safetensors":
                tensors.update(load_file(path))
            else:
                refuse_damaged(path)
                saved = torch.load(path, "cpu", weights_only=True, mmap=is_zipfile(path))
                tensors.update(saved.get("state_dict", saved))
    return {key.removeprefix("module."): value for key, value in tensors.items()}


def fill(module: nn.Module, weights: Weights, tensors: Mapping[str, Tensor], prefix: str) -> None:
    """Give `module` its whole state, in float32, from the tensors whose names have `prefix`."""
    shapes = {prefix + key: value.shape for key, value in module.state_dict().items()}
    missing = [key for key in shapes if key not in tensors or tensors[key].shape != shapes[key]]
    _refuse_missing(weights, missing)
    state = {key.removeprefix(prefix): tensors[key].float() for key in shapes}
    module.load_state_dict(state, assign=True)


def load_tokenizer(weights: Weights, config: Any) -> Any:
    folder = weights.tokenizer_folder()
    with reading(weights):
        return AutoTokenizer.from_pretrained(
            folder, config=config, local_files_only=True, trust_remote_code=False
        )


def pixel_statistics(weights: Weights) -> PixelStatistics:
    """Read the mean and standard deviation of each channel, as the checkpoint states them."""
    path = weights.file("preprocessor_config.json", "processor_config.json")
    settings = weights.read_json(path.name)
    settings = settings.get("image_processor", settings)
    if not {"image_mean", "image_std"} <= settings.keys():
        raise UserError(f"{path} has no image_mean and image_std. Add those of the weights.")
    return settings["image_mean"], settings["image_std"]
