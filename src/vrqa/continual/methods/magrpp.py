"""Adaptive manifold-aligned graph regularisation, MAGR++ (Zhou et al., arXiv 2510.06842)."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from vrqa.continual.methods.magr import MAGR
from vrqa.data.datamodule import Sample
from vrqa.joint.learner import Batch, Phase, evaluating
from vrqa.models.quality import QualityModel


@contextmanager
def _tapped(model: QualityModel) -> Iterator[list[Tensor]]:
    """Gathers the backbone's input, and then the output of each normalisation layer that runs, or else of its top."""
    seen: list[Tensor] = []
    norms = [layer for layer in model.backbone.modules() if "Norm" in type(layer).__name__]
    with ExitStack() as hooks:
        hooks.enter_context(model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])))
        for layer in norms or [model.backbone]:
            hooks.enter_context(layer.register_forward_hook(lambda _, __, output: seen.append(output)))
        yield seen


class MAGRpp(MAGR):
    """Three phases: the backbone, whose middle layer is distilled; the projector; the projector and head, as MAGR."""

    class Options(MAGR.Options):
        backbone_lr: float = Field(default=1.0, gt=0)
        distillation: float = Field(default=1.0, ge=0)

    def phases(self) -> list[Phase]:
        if not self.session_index or self.is_online:  # an online session passes once, with all terms in every step
            return super().phases()
        return [Phase("backbone", self.options.backbone_lr), Phase("projector", 0), Phase("head", 0)]

    def batch_loss(self, batch: Sample) -> Tensor:
        if not (self.session_index and self.phase.backbone_lr and len(self.model.backbone)):
            return super().batch_loss(batch)
        with _tapped(self.model) as now:
            loss = super().batch_loss(batch)
        with evaluating(self.previous), _tapped(self.previous) as before:
            self.previous.backbone(now[0])
        middle = len(before) // 2
        return loss + self.options.distillation * F.mse_loss(now[middle].float(), before[middle].float())

    def extra_loss(self, batch: Batch) -> Tensor | float:
        if self.phase.name == "backbone":
            return 0.0
        return self.projector_loss(batch) if self.phase.name == "projector" else super().extra_loss(batch)

    def trains(self, parameter: nn.Parameter) -> bool:
        return self.phase.name != "projector" or parameter in {*self.drift.parameters()}
