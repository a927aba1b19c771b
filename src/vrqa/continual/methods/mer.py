"""Meta-experience replay (Riemer et al., 2019)."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from vrqa.continual.memory import clip_memory
from vrqa.joint.learner import Learner
from vrqa.spec import Spec


class MER(Learner):
    """Step on the current and replayed items as one batch, then θ ← θ₀ + γ(θ − θ₀).

    With one batch a meta-step, the paper's two Reptile rates multiply into this γ.
    """

    class Options(Spec):
        gamma: float = Field(default=1.0, ge=0, le=1)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.memory = clip_memory(self)

    def training_step(self, step: int) -> Tensor:
        items = self.items_of_step(step)
        clips, scores = self.course.clips.take(items, jitter=True), self.scores_of(items)
        old = self.memory.draw(self.recipe.memory.batch)
        if self.epoch == 0:
            self.memory.offer(clips=clips, scores=scores)
        self._before = [weight.detach().clone() for weight in self.model.parameters()]
        features = self.features(torch.cat([clips, old["clips"]]))
        return self.task_loss(self.model.head(features), torch.cat([scores, old["scores"]]))

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        for weight, before in zip(self.model.parameters(), self._before, strict=True):
            weight.lerp_(before, 1 - self.options.gamma)
