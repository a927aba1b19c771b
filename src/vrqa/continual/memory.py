"""Replay memory, and the ways of filling it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vrqa.joint.learner import Learner


class ReplayMemory(nn.Module):
    """A fixed number of slots, each with the same named tensors. It is held in buffers, so it is checkpointed."""

    def __init__(self, capacity: int, **examples: Tensor) -> None:
        super().__init__()
        self.capacity, self.names = capacity, list(examples)
        self.offered = 0  # on the host, so that asking never waits for a GPU
        for name, example in examples.items():
            self.register_buffer(name, example.new_zeros(capacity, *example.shape))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.offered)

    def set_extra_state(self, state: Any) -> None:
        self.offered = int(state)

    def __len__(self) -> int:
        return min(self.offered, self.capacity)

    def __getitem__(self, name: str) -> Tensor:
        return getattr(self, name)[: len(self)]

    @torch.no_grad()
    def offer(self, **batch: Tensor) -> None:
        """Fill the free slots; after that, keep each item ever offered with equal probability."""
        for row in range(len(batch[self.names[0]])):
            slot = self.offered if self.offered < self.capacity else int(torch.randint(self.offered + 1, ()))
            self.offered += 1
            if slot < self.capacity:
                for name in self.names:
                    getattr(self, name)[slot] = batch[name][row]

    def draw(self, count: int) -> dict[str, Tensor]:
        slots = torch.randperm(len(self))[:count].to(self[self.names[0]].device, non_blocking=True)
        return {name: self[name].index_select(0, slots) for name in self.names}


def clip_memory(learner: Learner, frames: int | None = None, **extra: Tensor) -> ReplayMemory:
    """Slots for a clip (or some of its `frames`) and its score."""
    spec = learner.model.spec
    dtype = torch.float32 if spec.encoder.frozen else torch.uint8
    clip = torch.empty(frames or spec.clip_shape[0], *spec.clip_shape[1:], dtype=dtype)
    return ReplayMemory(learner.recipe.memory.size, clips=clip, scores=torch.empty(()), **extra)


def session_quota(learner: Learner) -> int:
    """This session's equal share of the memory. The base has one too."""
    sessions = len(learner.course.sessions) + learner.progress.knows_base
    return min(len(learner.session.train), max(1, learner.recipe.memory.size // sessions))


def evenly_by_score(scores: Tensor, count: int) -> np.ndarray:
    """Positions at evenly spaced ranks, both extremes included."""
    ranks = np.arange(count) * (len(scores) - 1) // max(1, count - 1)
    return scores.argsort(stable=True).cpu().numpy()[ranks]


def representatives(learner: Learner) -> np.ndarray:
    """The session's quota of training items, by score-ordered sampling."""
    items = learner.session.train
    return items[evenly_by_score(learner.scores_of(items), session_quota(learner))]
