"""Proximal policy optimisation (Schulman et al., 2017) on whole episodes."""

from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from vrqa.models.scan_policy import PolicyOutput
from vrqa.spec import Spec


class PPO(Spec):
    """The clip and the entropy weight move linearly to their final values over the epochs."""

    discount: float = Field(default=0.99, ge=0, le=1)
    gae_lambda: float = Field(default=0.95, ge=0, le=1)
    clip: float = Field(default=0.2, gt=0)
    final_clip: float = Field(default=0.1, gt=0)
    entropy: float = Field(default=0.02, ge=0)
    final_entropy: float = Field(default=0.005, ge=0)
    value: float = Field(default=0.5, ge=0)


class Episodes(NamedTuple):
    """(clips, K, T) tensors."""

    log_probabilities: Tensor
    advantages: Tensor
    returns: Tensor


def generalised_advantages(rewards: Tensor, values: Tensor, ppo: PPO) -> Tensor:
    """GAE along the last axis. The last step terminates, so nothing is bootstrapped past it."""
    errors = rewards + ppo.discount * F.pad(values[..., 1:], (0, 1)) - values
    step = torch.arange(rewards.shape[-1], device=rewards.device)
    return errors @ ((ppo.discount * ppo.gae_lambda) ** (step[:, None] - step).clamp_min(0)).tril()


def _chosen(output: PolicyOutput) -> Tensor:
    return output.log_probabilities.gather(-1, output.paths[..., None])[..., 0]


@torch.no_grad()
def collect(output: PolicyOutput, rewards: Tensor, ppo: PPO) -> Episodes:
    advantages = generalised_advantages(rewards, output.values, ppo)
    returns = advantages + output.values
    if advantages.shape[1] > 1:  # paths of one picture are each other's baseline, which removes its difficulty
        advantages = advantages - advantages.mean(1, keepdim=True)
    advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
    return Episodes(_chosen(output), advantages, returns)


def ppo_loss(output: PolicyOutput, episodes: Episodes, ppo: PPO, progress: float) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss and its diagnostics, for the episodes as the present policy retraces them. `progress` is on 0–1."""
    clip = ppo.clip + progress * (ppo.final_clip - ppo.clip)
    entropy_weight = ppo.entropy + progress * (ppo.final_entropy - ppo.entropy)
    log_ratio = _chosen(output) - episodes.log_probabilities
    ratio = log_ratio.exp()
    gain = torch.minimum(ratio * episodes.advantages, ratio.clamp(1 - clip, 1 + clip) * episodes.advantages)
    entropy = -(output.log_probabilities.exp() * output.log_probabilities).sum(-1).mean()
    value_loss = F.mse_loss(output.values, episodes.returns)
    diagnostics = {
        "kl": (ratio - 1 - log_ratio).mean(),
        "clip_fraction": ((ratio - 1).abs() > clip).float().mean(),
        "entropy": entropy,
        "value_loss": value_loss,
    }
    return -gain.mean() + ppo.value * value_loss - entropy_weight * entropy, diagnostics
