"""RL-ScanIQA's policy, and the viewing rules that it is compared with.

Shapes use B clips, K paths, T steps, F frames and W hidden features. Step t looks at frame ⌊t·F/T⌋.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vrqa.errors import VrqaError
from vrqa.models.viewports import CANDIDATES, SEPARATIONS, ViewportFeatures
from vrqa.sphere.geometry import GRID

FORBIDDEN = -1e9
PITCH = torch.tensor(GRID[:, 1]).float().deg2rad()
OFF_EQUATOR = torch.tensor(abs(GRID[:, 1]) > 45)
DISTANT = SEPARATIONS > 65
# Tours visit each of their viewports in each frame. The zigzag circles the equator, by turns above it and below.
TOURS = {"all": range(CANDIDATES), "zigzag": (8, 17, 10, 19, 12, 21, 14, 23)}


class Observation(NamedTuple):
    """What the policy sees."""

    candidates: Tensor  # (B, F, 32, W)
    overview: Tensor  # (B, W)


class PolicyOutput(NamedTuple):
    paths: Tensor  # (B, K, T)
    log_probabilities: Tensor  # (B, K, T, 32)
    values: Tensor  # (B, K, T)


def frame_of_step(frames: int, steps: int) -> Tensor:
    return torch.arange(steps) * frames // steps


def along(paths: Tensor, per_viewport: Tensor) -> Tensor:
    """Pick (B, F, 32, ...) values along (B, K, T) paths."""
    frames = frame_of_step(per_viewport.shape[1], paths.shape[2]).to(paths.device)
    clips = torch.arange(len(paths), device=paths.device)[:, None, None]
    rows = (clips * per_viewport.shape[1] + frames) * CANDIDATES + paths
    return per_viewport.flatten(0, 2).index_select(0, rows.flatten()).unflatten(0, paths.shape)


class Policy(nn.Module):
    """Attention over the candidates, from a GRU's history and the global descriptor."""

    def __init__(self, width: int, revisit: bool) -> None:
        super().__init__()
        self.revisit = revisit
        narrow = max(16, width // 4)  # attention runs for every candidate of every step, so it sets the cost
        self.gru = nn.GRU(width, width, batch_first=True)
        self.query, self.key = nn.Linear(2 * width, narrow), nn.Linear(width, narrow)
        self.place = nn.Parameter(0.1 * torch.randn(CANDIDATES, width))
        self.attend = nn.Linear(narrow, 1, bias=False)
        self.revisiting = nn.Linear(2 * width, 1)
        self.critic = nn.Sequential(nn.Linear(2 * width, narrow), nn.Tanh(), nn.Linear(narrow, 1))

    def _logits(self, keys: Tensor, states: Tensor, visited: Tensor) -> Tensor:
        """(B, T, 32, narrow) keys, (B, K, T, 2W) states and the (B, K, T, 32) mask to logits of the mask's shape."""
        # tanh(x) is 2σ(2x) − 1, a softmax ignores the 1, and a CPU computes σ much faster.
        logits = 2 * self.attend(((2 * self.query(states))[..., None, :] + (2 * keys)[:, None]).sigmoid_())[..., 0]
        return logits + visited * (self.revisiting(states) if self.revisit else FORBIDDEN)

    @staticmethod
    def _states(histories: Tensor, observation: Observation) -> Tensor:
        return torch.cat([histories, observation.overview[:, None, None].expand_as(histories)], dim=-1)

    @torch.no_grad()
    def act(self, now: Observation, visited: Tensor, history: Tensor | None, noise: Tensor) -> tuple[Tensor, Tensor]:
        """One step on one frame: (B, K) viewports, drawn by (B, K, 32) Gumbel noise, and the GRU's next state."""
        candidates = now.candidates + self.place
        history = noise.new_zeros(1, noise[..., 0].numel(), candidates.shape[-1]) if history is None else history
        states = self._states(history.view(*noise.shape[:2], 1, -1), now)
        choices = (self._logits(self.key(candidates), states, visited[:, :, None]) + noise[:, :, None]).argmax(-1)
        return choices[..., 0], self.gru(along(choices, candidates).flatten(0, 1), history)[1]

    def sample(self, observation: Observation, noise: Tensor) -> Tensor:
        """(B, K, T) paths for inference, drawn by (B, K, T, 32) Gumbel noise."""
        visited, history, choices = torch.zeros_like(noise[:, :, 0]), None, []
        for step, frame in enumerate(frame_of_step(observation.candidates.shape[1], noise.shape[2]).tolist()):
            now = observation._replace(candidates=observation.candidates[:, frame, None])
            choice, history = self.act(now, visited, history, noise[:, :, step])
            visited.scatter_(2, choice[..., None], 1)
            choices.append(choice)
        return torch.stack(choices, dim=2)

    def forward(self, observation: Observation, paths: Tensor) -> PolicyOutput:
        """Retrace all steps of given paths at once, with gradients through the GRU."""
        candidates = observation.candidates + self.place
        after_each = along(paths, candidates)[:, :, :-1]  # no choice follows the last view
        if paths.shape[2] > 1:
            after_each = self.gru(after_each.flatten(0, 1))[0].unflatten(0, paths.shape[:2])
        seen = F.one_hot(paths, CANDIDATES).cummax(2).values[:, :, :-1].to(after_each)
        histories, visited = (F.pad(part, (0, 0, 1, 0)) for part in (after_each, seen))
        states = self._states(histories, observation)
        keys = self.key(candidates)[:, frame_of_step(candidates.shape[1], paths.shape[2])]
        return PolicyOutput(paths, self._logits(keys, states, visited).log_softmax(-1), self.critic(states)[..., 0])


def gumbel(shape: tuple[int, ...], generator: torch.Generator | None = None) -> Tensor:
    return -(-torch.rand(shape, generator=generator).clamp_min(1e-9).log()).log()


def fixed_paths(rule: str, entropy: Tensor, noise: Tensor) -> Tensor:
    """(B, K, T) paths of a rule that does not learn. None returns to a viewport."""
    if rule in TOURS:
        return torch.tensor(TOURS[rule], device=noise.device).repeat(entropy.shape[1]).expand(len(noise), 1, -1)
    barred = torch.zeros_like(noise[:, :, 0])
    off_equator, choices = OFF_EQUATOR.to(noise), list[Tensor]()
    for step, frame in enumerate(frame_of_step(entropy.shape[1], noise.shape[2]).tolist()):
        logits = noise[:, :, step] + barred
        if rule == "equator" or (rule == "entropy" and not choices):
            logits = logits - 1e3 * off_equator
        if rule == "entropy":  # Assessor360: move to a neighbour, drawn to detail and to the equator
            logits = logits + entropy[:, None, frame] - PITCH.to(noise) ** 2
            logits = logits - 1e3 * DISTANT.to(noise)[choices[-1]] if choices else logits
        choices.append(logits.argmax(-1))
        barred = barred.scatter(2, choices[-1][..., None], FORBIDDEN)
    return torch.stack(choices, dim=2)


@torch.no_grad()
def plugin_paths(policy: nn.Module, features: ViewportFeatures, noise: Tensor) -> Tensor:
    """(B, K, T) paths of a user's policy, which is shown what the environment would show it."""
    clips, count, steps = noise.shape[:3]
    visited, choices = noise.new_zeros(clips * count, CANDIDATES), []
    for step, frame in enumerate(frame_of_step(features.viewports.shape[1], steps).tolist()):
        seen = {"candidates": features.viewports[:, frame], "overview": features.overview[:, frame]}
        logits = policy({name: part.repeat_interleave(count, 0) for name, part in seen.items()} | {"visited": visited})
        if getattr(logits, "shape", None) != visited.shape:
            raise VrqaError(f"the policy {type(policy).__name__} must give {CANDIDATES} logits for each episode")
        choices.append((logits + noise[:, :, step].flatten(0, 1)).argmax(1, keepdim=True))
        visited = visited.scatter(1, choices[-1], 1)
    return torch.cat(choices, dim=1).unflatten(0, (clips, count))
