"""sb3-contrib's RecurrentPPO on our batched environment, with about as many weights as our policy."""

from typing import Any

import gymnasium
import numpy as np
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import Tensor, nn


class Batched(VecEnv):
    """Stable-Baselines3 has vector environments of its own kind, which reset in the step that ends an episode."""

    def __init__(self, envs: gymnasium.vector.VectorEnv) -> None:
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> Any:
        return self.envs.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        observations, rewards, ended, _, _ = self.envs.step(self.actions)
        return self.reset() if ended.all() else observations, rewards, ended, [{}] * self.num_envs

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name)] * self.num_envs

    def close(self, *_: Any) -> None:
        """Training calls none of these four."""

    set_attr = env_method = env_is_wrapped = close


class Projected(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.spaces.Dict, width: int = 48) -> None:
        super().__init__(space, width)
        flat = CombinedExtractor(space)
        self.layers = nn.Sequential(flat, nn.Linear(flat.features_dim, width), nn.Tanh())

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        return self.layers(observations)


def recurrent_ppo(envs: gymnasium.vector.VectorEnv, steps: int) -> RecurrentPPO:
    network = {"features_extractor_class": Projected, "lstm_hidden_size": 64, "net_arch": [64]}
    network |= {"shared_lstm": True, "enable_critic_lstm": False}
    scaled, whole = VecNormalize(Batched(envs), norm_obs=False), envs.num_envs * steps
    return RecurrentPPO("MultiInputLstmPolicy", scaled, 3e-3, steps, whole, 4, policy_kwargs=network, device="cpu")


def sampled_path(agent: RecurrentPPO, env: gymnasium.Env) -> np.ndarray:
    (observation, info), state, ended = env.reset(), None, False
    while not ended:
        action, state = agent.predict(observation, state)
        observation, _, ended, _, info = env.step(action)
    return info["path"]
