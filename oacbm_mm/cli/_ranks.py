"""Sharing batches among the processes of `torchrun`.

Process r takes every batch whose number leaves the remainder r, so each batch is the very one that
a single process would make. The first process receives them all in order, and alone writes.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from oacbm_mm.errors import UserError

T = TypeVar("T")
R = TypeVar("R")

_AHEAD = 8  # The batches by which a process may lead the first one.


class Ranks(NamedTuple):
    """This process's number, and how many there are. For one alone, nothing is sent."""

    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_environment(cls) -> "Ranks":
        numbers = [os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE")]
        launched = "MASTER_ADDR" in os.environ and all(map(str.isdecimal, numbers))
        return cls(*map(int, numbers)) if launched else cls()

    def device(self, named: str | None) -> str | None:
        """Give each of a machine's processes a GPU of its own, unless one was named."""
        if self.world_size > 1 and named in (None, "cuda"):
            import torch

            if gpus := torch.cuda.device_count():
                return f"cuda:{int(os.environ.get('LOCAL_RANK', self.rank)) % gpus}"
        return named

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Connect the processes. Only text passes between them, so gloo serves GPUs too."""
        if self.world_size == 1:
            yield
            return
        with _connected() as distributed:
            distributed.init_process_group("gloo")
        yield
        with _connected():
            distributed.barrier()  # A process that exits first can abort the others' threads.
            distributed.destroy_process_group()

    def gather(self, value: T) -> list[T]:
        """Give every process's value, in the order of their ranks."""
        values = [value] * self.world_size
        if self.world_size > 1:
            with _connected() as distributed:
                distributed.all_gather_object(values, value)
        return values

    def share(self, items: Sequence[T], size: int) -> list[T]:
        """Give the items of this process's batches of `size`."""
        starts = range(self.rank * size, len(items), self.world_size * size)
        return [item for start in starts for item in items[start : start + size]]

    def collect(self, own: Iterator[R], count: int, reply: Callable[[], Any]) -> Iterator[R]:
        """In the first process, yield the results of all `count` batches in order.

        Args:
            reply: Gives what the sender of each is told.
        """
        for number in range(count):
            if not (sender := number % self.world_size):
                yield next(own)
                continue
            received: list[Any] = [None]
            with _connected() as distributed:
                distributed.recv_object_list(received, sender)
                distributed.send_object_list([reply()], sender)
            yield received[0]

    def deliver(self, own: Iterable[R], on_reply: Callable[[Any], None]) -> None:
        """In any other process, send its results from a thread, and go on meanwhile."""

        def send(result: R) -> None:
            reply: list[Any] = [None]
            with _connected() as distributed:
                distributed.send_object_list([result], 0)
                distributed.recv_object_list(reply, 0)
            on_reply(reply[0])

        sent: deque[Future[None]] = deque()
        with ThreadPoolExecutor(1) as sender:
            for result in own:
                sent.append(sender.submit(send, result))
                if len(sent) > _AHEAD:
                    sent.popleft().result()
            for future in sent:
                future.result()


@contextmanager
def _connected() -> Iterator[Any]:
    """Give `torch.distributed`, and word its errors."""
    from torch import distributed

    try:
        yield distributed
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(
            f"Another process of this run stopped, or cannot be reached ({cause}). "
            "The same command goes on where this one ended."
        ) from error
