"""Synaptic intelligence (Zenke et al., 2017)."""

from typing import Any

import torch
from torch import Tensor, nn

from vrqa.continual.penalty import QuadraticPenalty, flat
from vrqa.models.quality import QualityModel
from vrqa.settings.recipe import Recipe

DAMPING = 1.0


class SI(QuadraticPenalty):
    """Each step adds −(task gradient)·Δθ to ω. After each session, Ω += ω / ((θ − θ*)² + ξ)."""

    watches_base = True
    path: Tensor

    def __init__(self, model: QualityModel, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.register_buffer("path", torch.zeros_like(self.anchor))

    def stored_bytes(self) -> int:
        return super().stored_bytes() - self.path.nbytes  # ω is zero between sessions

    @torch.no_grad()
    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._before = self.weights()
        gradient = flat(torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self.anchored())
        pull = 2 * self.options.strength * self.importance * (self._before - self.anchor)
        self._task_gradient = (gradient - pull).nan_to_num(0, 0, 0)  # float16 overflows, and then skips the step
        if not self.is_pretraining:
            nn.utils.clip_grad_value_(self.anchored(), 1.0)

    def optimizer_step(self, *step: Any, **named: Any) -> None:
        super().optimizer_step(*step, **named)
        with torch.no_grad():
            self.path -= self._task_gradient * (self.weights() - self._before)

    def end_session(self) -> None:
        # A negative importance would push a weight away without bound.
        self.importance += self.path.clamp_min(0) / ((self.weights() - self.anchor).square() + DAMPING)
        self.path.zero_()
