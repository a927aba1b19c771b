"""Sharing a batch between processes.

Every rank draws the same batch and encodes its share of the frames. The features are gathered, so the head, the
correlation loss, the memory and the predictions are computed on whole batches and are equal on all ranks.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, distributed


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def is_first_rank() -> bool:
    return not distributed.is_initialized() or distributed.get_rank() == 0


def _wait_for_all() -> None:
    if distributed.is_initialized():
        distributed.barrier()


@contextmanager
def together(lock: AbstractContextManager) -> Iterator[None]:
    """The first rank holds `lock` for all; they enter and leave the block as one."""
    with lock if is_first_rank() else nullcontext():
        _wait_for_all()
        yield
        _wait_for_all()


def shared(encode: Callable[[Tensor], Tensor], frames: Tensor) -> Tensor:
    """`encode(frames)`, with gradients that DDP's average turns into those of the whole batch."""
    ranks = world_size()
    if ranks == 1:
        return encode(frames)
    rank, share = distributed.get_rank(), -(-len(frames) // ranks)
    own = encode(frames[torch.arange(rank * share, (rank + 1) * share) % len(frames)])
    parts = [torch.empty_like(own) for _ in range(ranks)]
    distributed.all_gather(parts, own.detach().contiguous())
    parts[rank] = parts[rank] + ranks * (own - own.detach())
    return torch.cat(parts)[: len(frames)]
