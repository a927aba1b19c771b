"""The callbacks that a Learner gives to any Trainer. They are no hooks of its own, so a subclass cannot hide them."""

from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import rank_zero_warn
from torch import Tensor

from vrqa.data.datamodule import QualityDataset, SessionDataModule
from vrqa.errors import VrqaError
from vrqa.joint.progress import session_key
from vrqa.models.digests import check_weights
from vrqa.storage import stable_seed

if TYPE_CHECKING:
    from vrqa.joint.learner import Learner


def reseed(seed: int, *position: object) -> None:
    """As `torch.manual_seed`, which costs as much as a training step because it queues work for absent devices."""
    torch.default_generator.manual_seed(derived := stable_seed(seed, *position))
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(derived)


class SessionHooks(pl.Callback):
    """Makes one `fit` one session: it fires the method's hooks, and runs `max_epochs` for each of its phases."""

    def __init__(self, learner: "Learner") -> None:
        self.learner = learner
        self.epochs_per_phase = 0

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        learner, data = self.learner, trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, SessionDataModule):
            learner.attach(data)
            data.course.serve_on(torch.device("cpu") if data.num_workers else trainer.strategy.root_device)
            learner.shares_batches = data.whole_batches = True
        elif stage == "fit":
            self._attach_to_own_loader(trainer)
        if stage == "fit":
            learner.progress.phase = learner.progress.phase_start = 0  # unless a checkpoint is restored next

    def _attach_to_own_loader(self, trainer: pl.Trainer) -> None:
        trainer.fit_loop.setup_data()
        items = getattr(trainer.train_dataloader, "dataset", None)
        if isinstance(items, QualityDataset):
            self.learner.enter(items.course, items.session)
        elif self.learner.has_session_hooks or not self.learner.session_key:
            raise VrqaError(
                f"{type(self.learner).__name__} needs to know its session's items: "
                "fit it on a vrqa DataModule, or on a DataLoader of that DataModule's `train_set`"
            )

    def teardown(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        self.learner.shares_batches = False
        if isinstance(data := trainer.datamodule, SessionDataModule):  # type: ignore[attr-defined]
            data.whole_batches = False

    def on_load_checkpoint(self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]) -> None:
        check_weights(self.learner.model.spec.encoder, checkpoint["hyper_parameters"])
        if trainer.state.fn == "fit" and self.learner.progress.session != self.learner.session_key:
            raise VrqaError(
                f"{trainer.ckpt_path} was saved in another session, and `ckpt_path` resumes only its own; "
                "to go on to the next, open it with load_from_checkpoint"
            )

    def on_fit_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        learner, progress = self.learner, self.learner.progress
        if progress.session != learner.session_key:
            if trainer.current_epoch:
                raise VrqaError("this Trainer has used up its epochs; give each session a new Trainer")
            self._end_session_of_checkpoint()
            self._start_session()
        self._plan_epochs(trainer)
        if not trainer.ckpt_path:
            self._start_phase()

    def _end_session_of_checkpoint(self) -> None:
        """Checkpoints are written before their session ends."""
        learner, current = self.learner, self.learner.session
        if learner.progress.is_open:
            course = learner.course
            sessions = {session_key(course, session): session for session in (course.base, *course.sessions) if session}
            if learner.progress.session not in sessions:
                raise VrqaError(
                    "the last session did not end; resume it with `ckpt_path`, or stay with its DataModules"
                )
            learner.enter(course, sessions[learner.progress.session])
            self._end_session()
            learner.enter(course, current)

    def _start_session(self) -> None:
        learner, progress = self.learner, self.learner.progress
        progress.session = learner.session_key
        learner.adopt_course()
        progress.knows_base |= learner.is_pretraining
        if not learner.is_pretraining and progress.session not in progress.started:
            self._remember_base()
            progress.started.append(progress.session)
            progress.is_open = True
            reseed(learner.course.repeat.seed, learner.session.name, "start")
            with learner.evaluating():
                learner.start_session()

    def _remember_base(self) -> None:
        """The base was learned without the method, and now becomes the first session that it has met."""
        learner, course, current = self.learner, self.learner.course, self.learner.session
        if course.base and learner.is_continual and learner.progress.knows_base and not learner.progress.started:
            learner.enter(course, course.base)
            learner.progress.started.append(learner.session_key)
            reseed(course.repeat.seed, course.base.name, "end")
            with learner.evaluating():
                learner.remember_base()
            learner.enter(course, current)

    def _plan_epochs(self, trainer: pl.Trainer) -> None:
        learner, loop = self.learner, trainer.fit_loop
        if learner.is_online:
            loop.max_epochs = 1
        self.epochs_per_phase = trainer.max_epochs or 0
        later_phases = len(learner.session_phases) - learner.progress.phase - 1
        if not learner.session_phases:  # one idle step, so that validation, loggers and checkpoints have their turn
            loop.max_epochs = trainer.limit_train_batches = 1
        elif len(learner.session_phases) > 1:
            if self.epochs_per_phase < 1:
                raise VrqaError(f"{type(learner).__name__} trains in phases; give the length of each as max_epochs")
            last_start = learner.progress.phase_start + later_phases * self.epochs_per_phase
            loop.max_epochs = last_start + self.epochs_per_phase
            loop.min_epochs = max(loop.min_epochs or 0, last_start + 1)  # stopping early may not skip a phase

    def _start_phase(self) -> None:
        if self.learner.session_phases:
            with self.learner.evaluating():
                self.learner.method.start_phase(self.learner)

    def on_train_epoch_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        learner, progress = self.learner, self.learner.progress
        if learner.epoch >= self.epochs_per_phase and progress.phase + 1 < len(learner.session_phases):
            progress.phase, progress.phase_start = progress.phase + 1, trainer.current_epoch
            trainer.should_stop = False
            self._start_phase()
            trainer.strategy.setup_optimizers(trainer)
        reseed(learner.course.repeat.seed, learner.session.name, learner.phase.name, learner.epoch)

    def _note_dataset(self, loader: Any) -> None:
        items, learner = getattr(loader, "dataset", None), self.learner
        learner.evaluates_own_data = isinstance(items, QualityDataset) and items.course.key == learner.progress.dataset

    def on_validation_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._note_dataset(trainer.val_dataloaders)

    def on_test_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._note_dataset(trainer.test_dataloaders)

    def on_after_backward(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.learner.drop_idle_gradients()

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if skipped := self.learner.session_phases[self.learner.progress.phase + 1 :]:
            rank_zero_warn(f"training stopped before the phase {skipped[0].name!r}; limit it by max_epochs alone")
        self._end_session()

    def on_fit_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._end_session()  # Lightning skips `on_train_end` when a checkpoint has no epoch left
        if len(self.learner.session_phases) > 1:
            trainer.fit_loop.max_epochs = self.epochs_per_phase

    def _end_session(self) -> None:
        learner = self.learner
        if learner.progress.is_open:
            reseed(learner.course.repeat.seed, learner.session.name, "end")
            with learner.evaluating():
                learner.end_session()
            learner.progress.is_open = False


class KeepBestEpoch(pl.Callback):
    """Outside continual sessions, ends a fit with the weights of the best `val/srcc` of its last phase."""

    def __init__(self, learner: "Learner") -> None:
        self.learner = learner
        self.phase, self.srcc = 0, -2.0
        self.weights: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"phase": self.phase, "srcc": self.srcc, "weights": self.weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.phase, self.srcc, self.weights = state["phase"], state["srcc"], state["weights"]

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        learner = self.learner
        if trainer.state.fn != "fit" or trainer.sanity_checking or learner.is_continual or not learner.session_phases:
            return
        if self.phase != learner.progress.phase:
            self.phase, self.srcc = learner.progress.phase, -2.0
        if (srcc := float(trainer.callback_metrics.get("val/srcc", torch.nan))) >= self.srcc:
            self.srcc = srcc
            self.weights = {name: value.clone() for name, value in learner.model.state_dict().items()}

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.weights:
            self.learner.model.load_state_dict(self.weights)
        self.srcc, self.weights = -2.0, {}

    def on_fit_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.on_train_end(trainer, module)  # which Lightning skips when a checkpoint has no epoch left
