"""The head that joins a viewing rule and an assessor. Shapes are named as in `scan_policy`."""

from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from torch import Tensor

from vrqa.models.encoder import FrameEncoder
from vrqa.models.heads import Gaussian, Head, LocalScore, Scanpaths
from vrqa.models.plugin_trunk import build_module
from vrqa.models.scan_assessor import Assessor, projection
from vrqa.models.scan_policy import Observation, Policy, fixed_paths, frame_of_step, gumbel, plugin_paths
from vrqa.models.specs import HeadSpec
from vrqa.models.viewports import CANDIDATES, ViewportEncoder, ViewportFeatures, with_band_difference


class ScanHead(Head):
    def __init__(self, packed_width: int, head: HeadSpec) -> None:
        super().__init__()
        self.spec = spec = head.scan
        features = ViewportFeatures.features_in(packed_width)
        self.assessor = Assessor(features, spec)
        self.policy = Policy(spec.width, spec.revisit) if spec.rule in ("policy", "glance") else None
        self.glance = projection(features * (1 + self._compares), spec) if spec.rule == "glance" else None
        self.plugin = build_module(spec.rule, features, options=head.options) if spec.is_plugin else None

    @property
    def _compares(self) -> bool:
        return self.spec.reference != "none"

    def glanced(self, features: ViewportFeatures) -> Tensor:
        """What `glance` reads of the global view."""
        return with_band_difference(features.glances) if self._compares else features.glances

    def standardise(self, training_clips: Callable[[], Tensor]) -> None:
        features = ViewportFeatures.unpack(training_clips())
        assessor = self.assessor
        fits = [(assessor.viewport, assessor.in_context(features)), (assessor.overview, features.overview)]
        for layers, values in [*fits, *([(self.glance, self.glanced(features))] if self.glance else [])]:
            layers[0].fit(values)  # type: ignore[operator]

    def policy_observation(self, features: ViewportFeatures, assessed: Observation) -> Observation:
        """The policy reads the assessor's projections without training them, or else only the glances."""
        candidates = self.glance(self.glanced(features)) if self.glance else assessed.candidates
        return Observation(candidates.detach(), assessed.overview.detach())

    def choose(self, features: ViewportFeatures, assessed: Observation) -> Tensor:
        """Paths for inference. The draws are seeded by the picture, and the policy's first path is greedy."""
        seeds = (features.entropy * 100).long().flatten(1).sum(1).tolist()
        shape = (self.spec.paths, self.spec.steps, CANDIDATES)
        noise = torch.stack([gumbel(shape, torch.Generator().manual_seed(seed)) for seed in seeds]).to(features.entropy)
        if self.policy or self.plugin:
            noise[:, 0] = 0
        if self.policy is None:
            return self.paths_by_rule(features, noise)
        return self.policy.sample(self.policy_observation(features, assessed), noise)

    def paths_by_rule(self, features: ViewportFeatures, noise: Tensor) -> Tensor:
        """Where a rule looks that does not train with the assessor."""
        if self.plugin is not None:
            return plugin_paths(self.plugin, features, noise)
        return fixed_paths(self.spec.rule, features.entropy, noise)

    @property
    def reads_all(self) -> bool:
        """The paper's policy reads every candidate, and so do a band's median and a view's surroundings."""
        spec = self.spec
        return spec.rule == "policy" or spec.is_plugin or spec.reference == "bands" or spec.surround > 0

    def needed(self, paths: Tensor, frames: int) -> Tensor:
        """(B, F, 32) mask of the viewports that must be encoded."""
        mask = torch.zeros(len(paths), frames, CANDIDATES, dtype=torch.bool)
        step_frames = frame_of_step(frames, paths.shape[2])
        mask[torch.arange(len(paths))[:, None, None], step_frames, paths.cpu()] = True
        return mask.any(2, keepdim=True).expand_as(mask) if self.reads_all else mask

    def trace(self, packed: Tensor) -> Scanpaths:
        features = ViewportFeatures.unpack(packed)
        observation = self.assessor.project(features)
        paths = self.choose(features, observation)
        return Scanpaths(paths, *self.assessor(observation, paths))

    def scanpaths(self, features: Tensor) -> Scanpaths:
        return self.trace(features)

    def _survey(self, packed: Tensor) -> tuple[Tensor, Tensor]:
        """The assessor's projection of every viewport, and the mask of those that the rule needs."""
        features = ViewportFeatures.unpack(packed)
        assessed = self.assessor.project(features)
        return assessed.candidates, self.needed(self.choose(features, assessed), packed.shape[1])

    def encode(self, encoder: FrameEncoder, pixels: np.ndarray) -> Tensor:
        """Each viewport is encoded once, and only if the viewing rule needs it."""
        return cast(ViewportEncoder, encoder).encode_some(pixels, lambda packed: self._survey(packed[None])[1][0])

    def summarise(self, features: Tensor) -> Tensor:
        return torch.stack([clip[needed].mean(0) for clip, needed in zip(*self._survey(features), strict=True)])

    def local_scores(self, features: Tensor) -> list[LocalScore]:
        """Each visited viewport, as a path of one step."""
        paths = self.trace(features[None]).paths[0]
        observation = self.assessor.project(ViewportFeatures.unpack(features[None]))
        frames, scored = frame_of_step(len(features), paths.shape[1]).to(paths.device), []
        for frame in frames.unique().tolist():
            visited = paths[:, frames == frame].unique()
            alone = observation._replace(candidates=observation.candidates[:, frame, None])
            scores = self.assessor(alone, visited[None, :, None])[0][0]
            scored += [LocalScore(frame, *pair) for pair in zip(visited.tolist(), scores.tolist(), strict=True)]
        return scored

    def forward(self, packed: Tensor) -> Gaussian:
        scores = self.trace(packed).scores
        return scores.mean(1), scores.std(1, correction=0)
