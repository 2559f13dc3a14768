"""Exact resume: what is random in step n depends on the seed, the rank and n alone.

No generator state is saved or replayed, so it also holds for any number of loader workers.
"""

import random
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from mmengine.dataset import InfiniteSampler
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner
from torch.utils.data import DataLoader, Dataset

from oacbm_mm.registry import register

_DATA, _MODEL = 0, 1
_StepBatch = tuple[int, list[int]]  # a step, and the samples of its batch


@register("HOOKS")
class ExactResumeHook(Hook):
    """Makes a resumed run equal an unbroken one, in the epoch- and the iteration-based loop.

    Python's, numpy's and torch's global generators are seeded before each batch is loaded and
    again before each step. Batches that were already trained on are skipped without being read.
    """

    priority = "VERY_HIGH"

    def before_train(self, runner: Runner) -> None:
        loop = runner.train_loop
        loader = loop.dataloader
        if loader.batch_sampler is None or isinstance(loader, _SeededLoader):
            return
        _rewind_sampler(runner)
        loader._iterator = None  # Ends any persistent workers that the loop has started.
        loop.dataloader = _SeededLoader(loader, runner)
        if isinstance(loop, IterBasedTrainLoop):
            loop.dataloader_iterator = _after_blanks(loop.iter, loop.dataloader)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        _seed(runner.seed, runner.rank, runner.iter, _MODEL)

    def after_train(self, runner: Runner) -> None:
        """End the workers now. Left to the garbage collector, each holds it up for 5 seconds."""
        loop = runner.train_loop
        if isinstance(loop.dataloader, _SeededLoader):
            loop.dataloader = loop.dataloader.release()
            if isinstance(loop, IterBasedTrainLoop):
                loop.dataloader_iterator = iter(())


def _seed(*key: int) -> None:
    for_python, for_numpy, for_torch = np.random.SeedSequence(key).generate_state(3).tolist()
    random.seed(for_python)
    np.random.seed(for_numpy)
    torch.manual_seed(for_torch)


def _sampler(loader: DataLoader) -> Any:
    return getattr(loader.batch_sampler, "sampler", loader.sampler)


def _rewind_sampler(runner: Runner) -> None:
    sampler = _sampler(runner.train_dataloader)
    if hasattr(sampler, "seed"):  # With `seed=None` it was drawn before the checkpoint was read.
        sampler.seed = runner.message_hub.get_info("sampler_seed", sampler.seed)
        runner.message_hub.update_info("sampler_seed", sampler.seed)
    if isinstance(sampler, InfiniteSampler):  # The loop's first workers have drawn from it.
        sampler.indices = sampler._indices_of_rank()


def _after_blanks(done: int, loader: "_SeededLoader") -> Iterator[Any]:
    """The iteration-based loop throws away one batch for each step done: hand it blanks."""
    yield from [None] * done
    yield from loader


class _RemainingBatches:
    """The batches still to come: of this epoch or, in the iteration-based loop, without end."""

    def __init__(self, loader: DataLoader, loop: Any) -> None:
        self.batches: Any = loader.batch_sampler
        self.sampler = _sampler(loader)
        self.loop = loop

    def __iter__(self) -> Iterator[_StepBatch]:
        if isinstance(self.loop, IterBasedTrainLoop):
            return islice(enumerate(self._endless()), self.loop.iter, None)
        return enumerate(self.batches, self.loop.iter)

    def _endless(self) -> Iterator[list[int]]:
        for epoch in count():
            if hasattr(self.sampler, "set_epoch"):
                self.sampler.set_epoch(epoch)
            yield from self.batches


class _SeededBatches(Dataset):
    """Loads a whole batch under the seed of its step."""

    def __init__(self, loader: DataLoader, seed: int, rank: int) -> None:
        self.dataset, self.collate = loader.dataset, loader.collate_fn
        self.seed, self.rank = seed, rank

    def __getitem__(self, batch: _StepBatch) -> Any:
        step, indices = batch
        _seed(self.seed, self.rank, step, _DATA)
        return self.collate([self.dataset[index] for index in indices])


def _unchanged(batch: Any) -> Any:
    return batch


class _SeededLoader:
    """Looks like the loader that it replaces, and yields that loader's batches, seeded."""

    def __init__(self, loader: DataLoader, runner: Runner) -> None:
        self._loader = loader
        self._seeded = DataLoader(
            _SeededBatches(loader, runner.seed, runner.rank),
            sampler=_RemainingBatches(loader, runner.train_loop),
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=loader.num_workers,
            pin_memory=loader.pin_memory,
            timeout=loader.timeout,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
            prefetch_factor=loader.prefetch_factor,
            persistent_workers=loader.persistent_workers,
        )

    def release(self) -> DataLoader:
        """End any persistent workers, and give back the original loader."""
        self._seeded._iterator = None
        return self._loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._seeded)
