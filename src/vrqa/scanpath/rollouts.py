"""Episodes of the policy in the batched environment."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vrqa.models.scan_policy import Observation, Policy
from vrqa.scanpath.environment import ViewportVectorEnv


class Rollout(NamedTuple):
    paths: Tensor  # (clips, K, T)
    rewards: Tensor  # (clips, K, T)


def roll_out(policy: Policy, envs: ViewportVectorEnv, noise: Tensor) -> Rollout:
    """K episodes in each of the environment's scenes, drawn by (clips, K, T, 32) Gumbel noise."""
    clips, count, steps = noise.shape[:3]
    seen, info = envs.reset(options={"scene": np.arange(clips)})
    history, rewards = None, []
    for step in range(steps):
        # The K episodes of a scene see the same candidates, so the policy reads them once.
        parts = (
            seen["candidates"][::count, None],
            seen["overview"][::count],
            seen["visited"].reshape(clips, count, -1),
        )
        candidates, overview, visited = (torch.from_numpy(part).to(noise) for part in parts)
        actions, history = policy.act(Observation(candidates, overview), visited, history, noise[:, :, step])
        seen, reward, _, _, info = envs.step(actions.flatten().cpu().numpy())
        rewards.append(reward)
    paths, earned = torch.from_numpy(info["path"]).to(noise.device), torch.from_numpy(np.stack(rewards, 1)).to(noise)
    return Rollout(paths.view(clips, count, steps), earned.view(clips, count, steps))
