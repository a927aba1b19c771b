"""`vrqa/Viewport-v0`: choose, step by step, which of 32 viewports of a panorama to look at."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from vrqa.errors import VrqaError
from vrqa.models.viewports import CANDIDATES
from vrqa.scanpath.drawing import draw_scanpaths
from vrqa.scanpath.rewards import TERMS, Rewards, Terms, set_rewards, step_rewards, task_rewards, to_unit
from vrqa.scanpath.scenes import Assess, SceneBank, load_scenes

FEATURE_BOUND = 1e4
RENDER_WIDTH = 768
RIVALS = 64  # the most scenes that a path is ranked against
NOT_YET = -1  # in a path
Observation = dict[str, np.ndarray]
Info = dict[str, Any]


def observation_space(features: int) -> spaces.Space:
    return spaces.Dict(
        candidates=spaces.Box(-FEATURE_BOUND, FEATURE_BOUND, (CANDIDATES, features)),
        overview=spaces.Box(-FEATURE_BOUND, FEATURE_BOUND, (features,)),
        visited=spaces.MultiBinary(CANDIDATES),
    )


def action_space() -> spaces.Discrete:
    return spaces.Discrete(CANDIDATES)


class EpisodeBatch:
    """Many episodes in step: the state and the rewards behind both environments."""

    def __init__(
        self,
        data: str | Path | np.ndarray | SceneBank | None = None,
        split: str = "train",
        split_seed: int = 0,
        encoder: str | dict[str, Any] = "filters",
        viewport: int = 224,
        steps: int = 7,
        paths: int = 1,
        rewards: Rewards | None = None,
        assessor: Assess | None = None,
        final_reward: Callable[[int, np.ndarray], float] | None = None,
        device: str = "cpu",
    ) -> None:
        """`data` is a panorama (a file or an RGB array) or anything that DATA takes; by default an embedded scene.

        Each run of `paths` episodes shows one scene, and shares the set reward. `final_reward(scene, path)` is added
        to the last step's reward. `device` encodes the scenes; it is the CPU because an asynchronous vector
        environment forks, which CUDA does not survive.
        """
        if not isinstance(data, SceneBank):
            data = load_scenes(data, split, split_seed, encoder, viewport, steps, device)
        if assessor and data.scores is None:
            raise VrqaError("an assessor needs scores to be judged by: give a dataset, and a split other than `all`")
        self.bank = replace(data, assess=assessor) if assessor else data
        self.steps, self.group, self.rewards, self.final_reward = steps, paths, rewards or Rewards(), final_reward

    @property
    def features(self) -> int:
        return self.bank.overview.shape[-1]

    def reset(self, count: int, rng: np.random.Generator, options: Info | None = None) -> tuple[Observation, Info]:
        """The option `scene` is a row of the manifest, or one for each run of episodes."""
        if count % self.group:
            raise VrqaError(f"paths={self.group} needs a batched environment with a multiple of as many episodes")
        scenes, runs = (options or {}).get("scene"), count // self.group
        scenes = rng.choice(self.bank.rows, runs) if scenes is None else np.broadcast_to(scenes, runs)
        self.scenes = scenes.repeat(self.group)
        self.positions, self.taken = self.bank.positions(self.scenes), 0
        self.paths = np.full((count, self.steps), NOT_YET)
        self.visited = np.zeros((count, CANDIDATES), np.int8)
        self._names = {} if self.bank.items is None else {"item": self.bank.items["item"][self.scenes].to_numpy(object)}
        return self._observe(), self._info({})

    @property
    def _frame(self) -> int:
        return min(self.taken, self.steps - 1) * self.bank.entropy.shape[1] // self.steps

    @property
    def finished(self) -> bool:
        return self.taken == self.steps

    def _observe(self) -> Observation:
        bank, at = self.bank, (self.positions, self._frame)
        return {"candidates": bank.candidates[at], "overview": bank.overview[at], "visited": self.visited.copy()}

    def _info(self, terms: Terms) -> Info:
        rewards = {name: terms[name] if name in terms else np.zeros(len(self.scenes)) for name in (*TERMS, "final")}
        return {"scene": self.scenes.copy(), "path": self.paths.copy(), "rewards": rewards} | self._names

    def step(self, viewports: np.ndarray) -> tuple[Observation, np.ndarray, Info]:
        if self.finished:
            raise gymnasium.error.ResetNeeded("the episode is over")
        if viewports.min() < 0 or viewports.max() >= CANDIDATES:
            raise gymnasium.error.InvalidAction(f"a viewport is a number from 0 to {CANDIDATES - 1}")
        at, episodes = (self.positions, self._frame, viewports), np.arange(len(viewports))
        similarity = self.bank.similarity[*at, self.paths[:, self.taken - 1]] if self.taken else np.ones(len(viewports))
        terms = step_rewards(
            viewports, self.bank.entropy[at], similarity, self.visited[episodes, viewports], self.rewards
        )
        self.visited[episodes, viewports], self.paths[:, self.taken] = 1, viewports
        self.taken += 1
        terms |= self._last_rewards() if self.finished else {}
        return self._observe(), sum(terms.values(), np.zeros(len(viewports))), self._info(terms)

    def _last_rewards(self) -> Terms:
        bank, terms = self.bank, set_rewards(self.visited.reshape(-1, self.group, CANDIDATES), self.rewards)
        if bank.assess and bank.scores is not None and self.rewards.task:
            predicted, scores = to_unit(np.asarray(bank.assess(self.scenes, self.paths))), to_unit(bank.scores)
            rivals = np.sort(scores)[:: -(-len(scores) // RIVALS)]
            terms |= task_rewards(predicted, scores[self.positions], rivals, self.rewards)
        if self.final_reward:
            terms["final"] = np.array(list(map(self.final_reward, self.scenes.tolist(), self.paths)))
        return terms

    def render(self, episode: int) -> np.ndarray:
        panorama = self.bank.picture(self.positions[episode], (RENDER_WIDTH, RENDER_WIDTH // 2))
        return draw_scanpaths(panorama, self.paths[episode, None, : self.taken])


class ViewportEnv(gymnasium.Env[Observation, Any]):
    """Takes the arguments of `EpisodeBatch`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012 (gymnasium's convention)

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.episodes, self.render_mode = EpisodeBatch(**settings), render_mode
        self.observation_space, self.action_space = observation_space(self.episodes.features), action_space()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        observations, info = self.episodes.reset(1, self.np_random, options)
        return _first(observations), _first(info)

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        observations, rewards, info = self.episodes.step(np.reshape(action, 1))
        return _first(observations), float(rewards[0]), self.episodes.finished, False, _first(info)

    def render(self) -> Any:
        return self.episodes.render(0) if self.render_mode else None


def _first(batched: dict[str, Any]) -> dict[str, Any]:
    return {name: _first(values) if isinstance(values, dict) else values[0] for name, values in batched.items()}


class ViewportVectorEnv(VectorEnv):
    """The same episodes, stepped as arrays. All end together, and the next step resets them."""

    metadata = ViewportEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int = 1, render_mode: str | None = None, **settings: Any) -> None:
        self.episodes, self.num_envs, self.render_mode = EpisodeBatch(**settings), num_envs, render_mode

    # The learner makes an environment for each batch, and asks for none of these.
    single_observation_space = cached_property(lambda self: observation_space(self.episodes.features))
    single_action_space = cached_property(lambda self: action_space())
    observation_space = cached_property(lambda self: batch_space(self.single_observation_space, self.num_envs))
    action_space = cached_property(lambda self: batch_space(self.single_action_space, self.num_envs))

    def _masked(self, info: Info) -> Info:
        """gymnasium's batched infos say under `_name` which episodes have each entry."""
        info = {name: self._masked(values) if isinstance(values, dict) else values for name, values in info.items()}
        return info | {f"_{name}": np.ones(self.num_envs, bool) for name in info}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        observations, info = self.episodes.reset(self.num_envs, self.np_random, options)
        return observations, self._masked(info)

    def step(self, actions: Any) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, Info]:
        never = np.zeros(self.num_envs, bool)
        if self.episodes.finished:
            observations, info = self.reset()
            return observations, np.zeros(self.num_envs), never, never.copy(), info
        observations, rewards, info = self.episodes.step(np.asarray(actions))
        return observations, rewards, never | self.episodes.finished, never, self._masked(info)

    def render(self) -> Any:
        return tuple(map(self.episodes.render, range(self.num_envs))) if self.render_mode else None
