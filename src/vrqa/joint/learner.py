"""Joint training, and the hooks that every other method overrides."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torchmetrics import MetricCollection

from vrqa.data.clips import Clips
from vrqa.data.course import Course
from vrqa.data.datamodule import Sample, SessionDataModule
from vrqa.data.splits import Session
from vrqa.errors import VrqaError
from vrqa.joint.callbacks import KeepBestEpoch, SessionHooks
from vrqa.joint.optimizers import optimizer_and_scheduler
from vrqa.joint.progress import Progress, session_key
from vrqa.joint.ranks import encode_across_ranks, unused_by
from vrqa.joint.restoring import fit_buffers_to, read_checkpoint
from vrqa.metrics import PLCC, RL2E, SRCC
from vrqa.models.checkpoint import read_weights, save_model
from vrqa.models.checkpoint_files import encoder_hashes
from vrqa.models.heads import Gaussian
from vrqa.models.quality import QualityModel
from vrqa.objectives.losses import score_loss
from vrqa.settings.recipe import Recipe
from vrqa.spec import Spec

STANDARDISING_VALUES = 2**26


@dataclass(frozen=True)
class Phase:
    """Epochs with an optimiser of their own. The learning rates are factors, and 0 freezes."""

    name: str = "train"
    backbone_lr: float = 1.0
    head_lr: float = 1.0


IDLE = Phase("idle", 0, 0)


class Batch(NamedTuple):
    """A training batch after the forward pass."""

    clips: Tensor  # (items, frames, ...)
    scores: Tensor  # (items,) on 1–5
    features: Tensor  # (items, frames, width)
    mean: Tensor  # (items,) predicted


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Afterwards each part has the mode that it had."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes:
            part.training = mode


class Learner(pl.LightningModule):
    """Minimises (1 − PLCC) + λ·MSE/2 of a re-parameterised Gaussian score (ASAL's Eqs. 4–8).

    Over sessions this is Seq FT. A method keeps all it remembers in parameters and buffers, so that `state_dict`
    can resume it. Buffers may grow.
    """

    class Options(Spec):
        """A method's own settings, given as `--options.NAME`."""

    starts_from_base_model: ClassVar[bool] = True
    watches_base: ClassVar[bool] = False  # it needs the base's training steps, so a benchmark repeats them for it
    needs_frozen_encoder: ClassVar[bool] = False
    options: Any
    course: Course
    session: Session

    def __init__(self, model: QualityModel, recipe: Recipe) -> None:
        super().__init__()
        if self.needs_frozen_encoder and not model.spec.encoder.frozen:
            raise VrqaError(f"{type(self).__name__} needs encoder.frozen=true")
        self.model, self.recipe = model, recipe
        self.options = self.Options.build(recipe.options)
        self.progress, self.session_key = Progress(), ""
        self.shares_batches = False  # whether all ranks are given the same batch
        self.evaluates_own_data = False  # whether the items come from the dataset that set the model's scale
        self._frozen: dict[tuple[str, Phase], list[nn.Parameter]] = {}
        self._unused: list[nn.Parameter] = []
        metrics = MetricCollection({"srcc": SRCC(), "plcc": PLCC(), "rl2e": RL2E()}, compute_groups=False)
        self.val_metrics, self.test_metrics = metrics.clone("val/"), metrics.clone("test/")
        self.register_load_state_dict_pre_hook(fit_buffers_to)
        own = recipe.model_dump(mode="json", include=set(Recipe.model_fields))
        hashes = encoder_hashes(model.spec.encoder)
        self.save_hyperparameters({"method": type(self).__name__, "spec": model.spec.plain(), "recipe": own} | hashes)

    # A method's hooks

    def phases(self) -> list[Phase]:
        return [Phase()]

    def start_session(self) -> None:
        pass

    def start_phase(self) -> None:
        pass

    def extra_loss(self, batch: Batch) -> Tensor | float:
        return 0.0

    def batch_loss(self, batch: Sample) -> Tensor:
        """The whole loss of a step. Most methods need only `extra_loss`."""
        features = self.features(batch["clips"])
        gaussian = self.model.head(features)
        seen = Batch(batch["clips"], batch["scores"], features, gaussian[0])
        return self.task_loss(gaussian, batch["scores"]) + self.method.extra_loss(self, seen)

    def end_session(self) -> None:
        """Runs in evaluation mode without gradients, so it cannot move batch-norm statistics."""

    def remember_base(self) -> None:
        """Runs once before the first session, as `end_session` does, with the base as the current session."""
        self.end_session()

    def trains(self, parameter: nn.Parameter) -> bool:
        return True

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """The parameters that train, with their learning-rate factors."""
        backbone = {*self.model.backbone.parameters()}
        weights = [weight for weight in self.parameters() if weight.requires_grad and self.method.trains(self, weight)]
        return [
            ([weight for weight in weights if weight in backbone], self.phase.backbone_lr),
            ([weight for weight in weights if weight not in backbone], self.phase.head_lr),
        ]

    def stored_bytes(self) -> int:
        """What the method carries between sessions besides the model."""
        state = self.state_dict()
        return sum(state[name].nbytes for name in state if not name.startswith(("model.", "_extra_state")))

    # Where the learner stands

    @property
    def is_pretraining(self) -> bool:
        return self.starts_from_base_model and self.session is self.course.base

    @property
    def method(self) -> "type[Learner]":
        """Whose hooks apply. Every method learns the base session as plain training does."""
        return Learner if self.is_pretraining else type(self)

    @property
    def has_session_hooks(self) -> bool:
        hooks = ("phases", "start_session", "start_phase", "end_session", "remember_base")
        return any(getattr(type(self), name) is not getattr(Learner, name) for name in hooks)

    @property
    def is_continual(self) -> bool:
        """Then training uses `session_lr`, and keeps its last epoch."""
        return self.course.is_continual and not self.is_pretraining

    @property
    def is_online(self) -> bool:
        """Then a session's items pass once."""
        return self.is_continual and self.course.settings.stream.online

    @property
    def session_index(self) -> int:
        """How many sessions the method has met before this one, the base included."""
        started = self.progress.started
        return started.index(self.session_key) if self.session_key in started else len(started)

    @property
    def session_phases(self) -> list[Phase]:
        return self.method.phases(self)

    @property
    def phase(self) -> Phase:
        return (self.session_phases or [IDLE])[self.progress.phase]

    @property
    def epoch(self) -> int:
        """Counted from the start of the phase."""
        return self.current_epoch - self.progress.phase_start

    def attach(self, data: SessionDataModule) -> None:
        """Have `data` serve clips as this model takes them, and make its session the current one."""
        spec, recipe = self.model.spec, self.recipe
        data.serve(
            {"views": spec.views, "encoder": spec.encoder, "precision": recipe.precision, "training": recipe.training}
        )
        self.enter(data.course, data.session)

    def enter(self, course: Course, session: Session) -> None:
        self.course, self.session, self.session_key = course, session, session_key(course, session)
        if self.recipe.course == "union" and self.is_continual:
            raise VrqaError("`jt` learns all sessions at once: fit it on data.sessions[0], and then on data.union")

    def adopt_course(self) -> None:
        """Take on the course's score scale and, the first time, fit the input scaling to the session."""
        progress, session = self.progress, self.session
        progress.has_seen_more |= progress.dataset not in ("", self.course.key)
        earlier = progress.seen if progress.dataset == self.course.key else []
        progress.seen = np.unique(np.concatenate([earlier, session.train, session.val])).astype(int).tolist()
        progress.dataset, progress.scale = self.course.key, self.course.scale.plain()
        self.model.spec = self.model.spec.changed({"scale": progress.scale})
        if not progress.is_standardised:
            self.standardise()
            progress.is_standardised = True

    # Tools for the hooks

    def scores_of(self, items: np.ndarray) -> Tensor:
        return self.course.scores[items].to(self.device, non_blocking=True)

    def clips_of(self, items: np.ndarray) -> Tensor:
        return self._as_input(self.course.clips.take(items))

    def _as_input(self, clips: Tensor) -> Tensor:
        return clips.to(self.device, self.dtype if clips.is_floating_point() else clips.dtype)  # type: ignore[arg-type]

    def features(self, clips: Tensor) -> Tensor:
        """The backbone f. In training mode, pixels are flipped at random frame by frame."""
        frames = self._as_input(clips).flatten(0, 1)
        if self.training and self.recipe.training.augment and frames.dtype == torch.uint8:
            is_flipped = (torch.rand(len(frames), 1, 1, 1, 1) < 0.5).to(self.device, non_blocking=True)
            frames = torch.where(is_flipped, frames.flip(-2), frames)
        backbone = self.model.backbone
        is_frozen = self.training and self.session_key and self.session_phases and not self.phase.backbone_lr
        with evaluating(backbone) if is_frozen else nullcontext():
            features = encode_across_ranks(self, backbone, frames) if self.shares_batches else backbone(frames)
        return features.unflatten(0, clips.shape[:2])

    def task_loss(self, gaussian: Gaussian, scores: Tensor) -> Tensor:
        mean, std = (part.to(torch.promote_types(part.dtype, torch.float32)) for part in gaussian)
        if self.training and self.recipe.loss.reparameterise:
            mean = mean + std * torch.randn_like(std)
        return score_loss(mean, scores.to(mean), self.recipe.loss)

    def in_batches(self, items: np.ndarray) -> list[np.ndarray]:
        size = self.course.evaluation_batch
        return [items[start : start + size] for start in range(0, len(items), size)]

    def features_of(self, items: np.ndarray) -> Tensor:
        with self.evaluating():
            return torch.cat([self.features(self.course.clips.take(batch)) for batch in self.in_batches(items)])

    def evaluating(self) -> Any:
        return evaluating(self)

    def predict(self, items: np.ndarray, clips: Clips | None = None) -> Gaussian:
        """The mean and deviation on 1–5 of the course's items, or of those of other `clips`."""
        take = (clips or self.course.clips).take
        with self.evaluating():
            parts = [self.model.head(self.features(take(batch))) for batch in self.in_batches(items)]
        return torch.cat([mean for mean, _ in parts]), torch.cat([std for _, std in parts])

    def standardise(self) -> None:
        """Fit the model's input scaling to this session's training items, or to an even sample of very many."""
        stride = -(-len(self.session.train) * int(np.prod(self.course.clips.shape)) // STANDARDISING_VALUES)
        self.model.standardise(lambda: self.clips_of(self.session.train[::stride]))

    # Lightning

    def forward(self, clips: Tensor) -> Gaussian:
        """A batch's `clips` to the (items,) mean and deviation of the score, on 1–5."""
        return self.model(clips)

    def training_step(self, batch: Sample, batch_idx: int = 0) -> Tensor:
        if self.session_phases:
            loss = self.method.batch_loss(self, batch)
            self.log("train/loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(batch["scores"]))
        else:
            loss = torch.zeros((), device=self.device, requires_grad=True)
        if self.trainer.world_size > 1:  # DDP waits for a gradient of every parameter
            self._unused = unused_by(loss, self.parameters())
            loss = loss + 0 * sum(weight.sum() for weight in self._unused)
        return loss

    def drop_idle_gradients(self) -> None:
        """So that no optimiser moves what this phase freezes or this step did not use."""
        key = (self.session_key, self.phase)
        if key not in self._frozen:
            trained = {weight for weights, _ in self._active_groups() for weight in weights}
            self._frozen[key] = [weight for weight in self.parameters() if weight not in trained]
        for weight in (*self._frozen[key], *self._unused):
            weight.grad = None

    def _evaluate(self, batch: Sample, metrics: MetricCollection, chosen: Any = slice(None)) -> None:
        # The joint split of a dataset gives a slightly different scale from its stream.
        has_scale = self.evaluates_own_data and not self.course.dataset.parts
        scores = self.model.spec.scale.to_training(batch["mos"]) if has_scale else batch["scores"]
        metrics.update(self.model.head(self.features(batch["clips"]))[0][chosen], scores[chosen])

    def validation_step(self, batch: Sample, batch_idx: int = 0) -> None:
        self._evaluate(batch, self.val_metrics)

    def on_validation_epoch_end(self) -> None:
        self.log_dict(self.val_metrics)

    def test_step(self, batch: Sample, batch_idx: int = 0) -> None:
        """Items that this model has learned from are left out, as are a base session's under a joint split."""
        if not self.evaluates_own_data:
            return self._evaluate(batch, self.test_metrics)
        self._evaluate(batch, self.test_metrics, ~np.isin(batch["index"].cpu().numpy(), self.progress.seen))

    def on_test_epoch_end(self) -> None:
        self.log_dict(self.test_metrics)

    def predict_step(self, batch: Sample, batch_idx: int = 0) -> dict[str, Tensor]:
        """`prediction` and `std` in the units of the labels that the model learned, with the batch's `index`."""
        mean, std = self.model.head(self.features(batch["clips"]))
        scale = self.model.spec.scale
        scores = {"prediction": scale.from_training(mean.float()), "std": std.float() * abs(scale.unit)}
        return scores | ({"index": batch["index"]} if "index" in batch else {})

    def _active_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        return [(weights, factor) for weights, factor in self.method.parameter_groups(self) if weights and factor]

    def configure_optimizers(self) -> Any:
        groups = self._active_groups() or [(list(self.parameters()), 0)]
        is_first_dataset = self.course.dataset.parts and not self.session_index  # which starts from no base
        lr = self.recipe.training.session_lr if self.is_continual and not is_first_dataset else self.recipe.training.lr
        # Under mixed precision, Lightning cannot clip the gradients of a fused optimiser.
        may_fuse = self._trainer is None or "mixed" not in self.trainer.precision
        return optimizer_and_scheduler(groups, lr, self.recipe, may_fuse)

    def configure_callbacks(self) -> Sequence[pl.Callback]:
        return [*([KeepBestEpoch(self)] if self.recipe.training.keep == "best" else []), SessionHooks(self)]

    # Checkpoints

    def get_extra_state(self) -> Tensor:
        return self.progress.to_tensor()

    def set_extra_state(self, state: Tensor) -> None:
        self.progress = Progress.from_tensor(state)
        self.model.spec = self.model.spec.changed({"scale": self.progress.scale})

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | Path, plugins: Sequence[str] = ()) -> Self:  # type: ignore[override]
        """A Trainer's checkpoint, on the CPU. It imports no class beyond torch's unless `plugins` lists its path."""
        model, recipe, state = read_checkpoint(Path(checkpoint_path), cls.__name__, plugins)
        learner = cls(model, recipe)
        learner.load_state_dict(state)
        return learner

    def start_from(self, folder: str | Path, is_own_base: bool = False) -> None:
        """Take the weights and the input scaling of a model that `export` or a benchmark wrote."""
        read_weights(Path(folder), self.model)
        self.progress.is_standardised = True
        self.progress.knows_base, self.progress.has_seen_more = is_own_base, not is_own_base

    def export(self, folder: str | Path) -> None:
        """Write the model alone, for `vrqa score --model` and `load_model`."""
        progress = self.progress
        record = self.course.training_record(progress.seen if progress.dataset == self.course.key else [])
        if progress.has_seen_more or progress.dataset != self.course.key:
            record["content_is_complete"] = False  # so that no evaluation claims to know its leak
        save_model(Path(folder), self.model, trained_on=record)
