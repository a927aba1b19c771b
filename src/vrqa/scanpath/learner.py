"""RL-ScanIQA (arXiv 2603.14297): a PPO policy and an assessor, trained together."""

from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from vrqa.data.datamodule import Sample
from vrqa.errors import VrqaError
from vrqa.joint.learner import Learner
from vrqa.models.quality import QualityModel
from vrqa.models.scan import ScanHead
from vrqa.models.scan_policy import Observation, gumbel
from vrqa.models.viewports import CANDIDATES, ViewportFeatures
from vrqa.objectives.losses import pair_losses
from vrqa.scanpath.environment import ViewportEnv, ViewportVectorEnv
from vrqa.scanpath.ppo import PPO, collect, ppo_loss
from vrqa.scanpath.rewards import Rewards, to_unit
from vrqa.scanpath.rollouts import Rollout, roll_out
from vrqa.scanpath.scenes import SceneBank, scenes_of, with_linear_assessor
from vrqa.settings.recipe import Recipe
from vrqa.spec import Spec

TASK_RAMP_SHARE = 0.1  # of the epochs
MAX_GRADIENT_NORM = 1.0


def rank_loss(predicted: Tensor, scores: Tensor, temperature: float) -> Tensor:
    """Of (clips, draws) predictions, each against the other clips' means."""
    return pair_losses(predicted, scores, predicted.mean(1), scores, temperature).mean()


def augmentation_loss(versions: list[Tensor], scores: Tensor, temperature: float) -> Tensor:
    """Consistency, triplet and cross-rank terms on (clips, draws) predictions: clean, weak, mild and strong."""
    clean, weak, mild, strong = versions
    hinges = ((clean, mild, 0.02), (mild, strong, 0.10), (clean, strong, 0.12))
    triplet = sum(F.relu(margin - better + worse).mean() for better, worse, margin in hinges)
    return 0.2 * F.mse_loss(weak, clean) + 0.3 * triplet + 0.2 * rank_loss(mild, scores, temperature)


class ScanLearner(Learner):
    """Under a fixed viewing rule there is no policy, and the assessor trains in the same way."""

    class Options(Spec):
        rewards: Rewards = Rewards()
        ppo: PPO = PPO()
        paths: int = Field(default=8, ge=1)  # a picture, in training
        ppo_epochs: int = Field(default=4, ge=1)
        policy_lr: float = Field(default=3.0, gt=0)  # times the assessor's
        rank: float = Field(default=0.2, ge=0)
        augmentation: float = Field(default=1.0, ge=0)

    def __init__(self, model: QualityModel, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        if model.spec.head.kind != "scan":
            raise VrqaError("the scanpath learner needs head.kind=scan and views.kind=grid")
        self._rollouts: list[tuple[Observation, Rollout]] = []

    @property
    def head(self) -> ScanHead:
        return self.model.head  # type: ignore[return-value]

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        policy = [*self.head.policy.parameters()] if self.head.policy else []
        glance = [*self.head.glance.parameters()] if self.head.glance else []
        return [(policy, self.options.policy_lr), ([*self.head.assessor.parameters(), *glance], 1.0)]

    @property
    def _epochs(self) -> int:
        """Of the schedules: the Trainer's, or the recipe's where the Trainer has no limit."""
        return max(self.trainer.max_epochs or 0, 0) or self.recipe.training.epochs

    def start_session(self) -> None:
        """A user's policy may learn first, in an environment of the session's training scenes."""
        if learn := getattr(self.head.plugin, "learn", None):
            scenes, steps = scenes_of(self.course, self.session.train), self.head.spec.steps
            env = ViewportEnv(
                data=with_linear_assessor(scenes, scenes, steps), steps=steps, rewards=self.options.rewards
            )
            with torch.enable_grad():
                learn(env)

    def batch_loss(self, batch: Sample) -> Tensor:
        """The assessor's loss. The episodes wait for the optimiser's step, after which PPO learns from them."""
        head, features, scores = self.head, ViewportFeatures.unpack(batch["clips"]), batch["scores"]
        assessed = head.assessor.project(features)
        noise = gumbel((len(scores), self.options.paths, head.spec.steps, CANDIDATES)).to(scores)
        if head.policy is None:
            paths = head.paths_by_rule(features, noise)
        else:
            with torch.no_grad():
                observation = Observation(*(part.to(scores) for part in head.policy_observation(features, assessed)))
            with torch.autocast(self.device.type, enabled=False):  # as PPO will retrace them
                rollout = roll_out(head.policy, self._environment(features, observation, assessed, scores), noise)
            self._rollouts.append((observation, rollout))
            paths = rollout.paths
        loss = self._assessor_loss(batch["index"].cpu().numpy(), assessed, paths, to_unit(scores))
        if head.glance:  # the glance learns to foresee what a full look would show
            loss = loss + F.mse_loss(head.glance(head.glanced(features)), assessed.candidates.detach())
        return loss

    def _environment(
        self, features: ViewportFeatures, observation: Observation, assessed: Observation, scores: Tensor
    ) -> ViewportVectorEnv:
        """The batch's scenes as the policy sees them, with the assessor as it now is."""
        clips, count, weights = len(scores), self.options.paths, self.options.rewards
        judged = Observation(*(part.detach().to(scores) for part in assessed))

        @torch.no_grad()
        def assess(scenes: np.ndarray, paths: np.ndarray) -> np.ndarray:
            taken = torch.from_numpy(paths).to(scores.device).view(clips, count, -1)
            return self.head.assessor(judged, taken)[0].flatten().float().cpu().numpy()

        overview = observation.overview[:, None].expand(-1, observation.candidates.shape[1], -1)
        shown = features._replace(viewports=observation.candidates, overview=overview)
        bank = SceneBank.of(shown, np.arange(clips), scores=scores.float().cpu().numpy(), assess=assess)
        ramp = min(1, (self.epoch + 1) / (TASK_RAMP_SHARE * self._epochs))
        weights = weights.model_copy(update={"task": ramp * weights.task})
        return ViewportVectorEnv(clips * count, data=bank, steps=self.head.spec.steps, paths=count, rewards=weights)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        self.clip_gradients(optimizer, gradient_clip_val or MAX_GRADIENT_NORM, gradient_clip_algorithm)

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        super().optimizer_step(epoch, batch_idx, optimizer, optimizer_closure)
        rollouts, self._rollouts = self._rollouts, []
        if rollouts:
            observations, episodes = zip(*rollouts, strict=True)
            observation = Observation(*map(torch.cat, zip(*observations, strict=True)))
            rollout = Rollout(*map(torch.cat, zip(*episodes, strict=True)))
            # Every rank holds the same episodes, so these steps need no DDP, and they are not the Trainer's to count.
            logged = self._improve_policy(optimizer.optimizer, observation, rollout)
            named = {f"train/{name}": value for name, value in logged.items()}
            self.log_dict(named, on_step=False, on_epoch=True, batch_size=len(observation.overview))

    def _as_tested(self, assessed: Observation, paths: Tensor) -> Tensor:
        """(clips, draws) predictions on 0–1, each the mean of as many paths as a test takes, or of all there are."""
        path_scores = to_unit(self.head.assessor(assessed, paths)[0].float())
        return torch.stack([draw.mean(1) for draw in path_scores.split(self.head.spec.paths, dim=1)], dim=1)

    def _assessor_loss(self, items: np.ndarray, assessed: Observation, paths: Tensor, scores: Tensor) -> Tensor:
        options, predicted = self.options, self._as_tested(assessed, paths).to(scores)
        temperature = options.rewards.rank_temperature
        loss = (predicted - scores[:, None]).square().mean() + options.rank * rank_loss(predicted, scores, temperature)
        if options.augmentation and self.course.augmented:
            bank = (ViewportFeatures.unpack(clips.take(items).to(scores)) for clips in self.course.augmented.values())
            copies = [self._as_tested(self.head.assessor.project(features), paths).to(scores) for features in bank]
            loss = loss + options.augmentation * augmentation_loss([predicted, *copies], scores, temperature)
        return loss

    def _improve_policy(
        self, optimizer: torch.optim.Optimizer, observation: Observation, rollout: Rollout
    ) -> dict[str, Tensor]:
        policy, (paths, rewards), ppo = self.head.policy, rollout, self.options.ppo
        assert policy is not None
        for epoch in range(self.options.ppo_epochs):
            output = policy(observation, paths)
            if epoch == 0:  # returns near 1 keep the value term from swamping the policy's under any reward weights
                episodes = collect(output, rewards / (rewards.sum(2).abs().mean() + 1e-8), ppo)
            loss, diagnostics = ppo_loss(output, episodes, ppo, min(1, self.epoch / max(1, self._epochs - 1)))
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(policy.parameters(), MAX_GRADIENT_NORM)
            optimizer.step()
        optimizer.zero_grad()
        return diagnostics | {"reward": rewards.sum(2).mean()}
