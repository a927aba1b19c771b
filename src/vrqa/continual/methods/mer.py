"""Meta-experience replay (Riemer et al., 2019)."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from vrqa.continual.memory import clip_memory
from vrqa.data.datamodule import Sample
from vrqa.joint.learner import Learner
from vrqa.models.quality import QualityModel
from vrqa.settings.recipe import Recipe
from vrqa.spec import Spec


class MER(Learner):
    """Step on the current and replayed items as one batch. After every few steps, θ ← θ₀ + γ(θ − θ₀)."""

    class Options(Spec):
        gamma: float = Field(default=0.5, ge=0, le=1)
        steps: int = Field(default=4, ge=1)  # in a meta-step

    def __init__(self, model: QualityModel, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.memory = clip_memory(self)
        self._start: list[Tensor] = []
        self._steps = 0

    def remember_base(self) -> None:
        for items in self.in_batches(self.session.train):
            self.memory.offer(clips=self.clips_of(items), scores=self.scores_of(items))

    def batch_loss(self, batch: Sample) -> Tensor:
        clips, scores = batch["clips"], batch["scores"]
        old = self.memory.draw(self.recipe.memory.batch)
        if self.epoch == 0:
            self.memory.offer(clips=clips, scores=scores)
        features = self.features(torch.cat([clips, old["clips"]]))
        return self.task_loss(self.model.head(features), torch.cat([scores, old["scores"]]))

    def optimizer_step(self, *step: Any, **named: Any) -> None:
        if self.is_pretraining:
            return super().optimizer_step(*step, **named)
        self._start = self._start or [weight.detach().clone() for weight in self.model.parameters()]
        super().optimizer_step(*step, **named)
        self._steps += 1
        if self._steps == self.options.steps or self.trainer.is_last_batch:  # so that an epoch's end can be resumed
            with torch.no_grad():
                for weight, start in zip(self.model.parameters(), self._start, strict=True):
                    weight.lerp_(start, 1 - self.options.gamma)
            self._start, self._steps = [], 0
