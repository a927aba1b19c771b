"""What the environment shows: panoramas' viewports as features, with their scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vrqa.data.course import ClipStore, Course
from vrqa.data.datamodule import QualityDataModule
from vrqa.data.datasets import load_dataset
from vrqa.data.manifest import make_dataset
from vrqa.data.views import render
from vrqa.errors import VrqaError
from vrqa.media.files import PICTURE_SUFFIXES, VIDEO_SUFFIXES, open_media
from vrqa.models.quality import frozen_encoder
from vrqa.models.ridge import StreamingRidge
from vrqa.models.scan_policy import along
from vrqa.models.viewports import CANDIDATES, ViewportFeatures, with_band_difference
from vrqa.settings.schema import Settings
from vrqa.sphere.sampling import resize, turn
from vrqa.synth.scenes import render_scene

SPLITS = ("train", "val", "test", "all")
FITTED_PATHS = 8  # of each training scene, for the linear assessor
Assess = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""(episodes,) scenes and their (episodes, steps) paths to scores on 1–5."""


@dataclass(frozen=True)
class SceneBank:
    candidates: np.ndarray  # (scenes, frames, 32, features)
    overview: np.ndarray  # (scenes, frames, features)
    entropy: np.ndarray  # (scenes, frames, 32)
    similarity: np.ndarray  # (scenes, frames, 32, 32)
    rows: np.ndarray  # the manifest's row of each scene, ascending. A scene is named by it
    items: pd.DataFrame | None = None
    panorama: np.ndarray | None = None  # of a bank that has no items
    scores: np.ndarray | None = None  # on 1–5
    assess: Assess | None = None

    @classmethod
    def of(cls, features: ViewportFeatures, rows: np.ndarray, **more: Any) -> Self:
        parts = (features.viewports, features.overview, features.entropy, features.similarity)
        candidates, overview, entropy, similarity = (part.float().contiguous().cpu().numpy() for part in parts)
        return cls(candidates, overview, entropy, similarity, rows, **more)

    def positions(self, scenes: np.ndarray) -> np.ndarray:
        if not np.isin(scenes, self.rows).all():
            raise VrqaError(f"scene {np.setdiff1d(scenes, self.rows)[0]} is not in this environment's split")
        return np.searchsorted(self.rows, scenes)

    def picture(self, position: int, size: tuple[int, int]) -> np.ndarray:
        if self.items is None:
            return resize(np.asarray(self.panorama), *size)
        item = self.items.loc[self.rows[position]]
        return turn(next(open_media(Path(item["file"])).frames([0], size)), item["yaw"], item["pitch"])


def _along_paths(candidates: Tensor, paths: Tensor) -> Tensor:
    seen = along(paths, with_band_difference(candidates))
    return torch.cat([seen.mean(2), seen.amax(2)], dim=-1).flatten(0, 1)


def with_linear_assessor(bank: SceneBank, training: SceneBank, steps: int) -> SceneBank:
    """Its task reward comes from a ridge on a path's pooled features, fitted to random paths of the training scenes."""
    paths = torch.randint(
        CANDIDATES, (len(training.rows), FITTED_PATHS, steps), generator=torch.Generator().manual_seed(0)
    )
    parts = zip(torch.from_numpy(training.candidates).split(64), paths.split(64), strict=True)
    pooled = torch.cat([_along_paths(*part) for part in parts])
    ridge = StreamingRidge(pooled.shape[1])
    ridge.update(pooled, torch.tensor(training.scores).repeat_interleave(FITTED_PATHS))
    return replace(
        bank,
        assess=lambda scenes, paths: ridge.posterior().mean(
            _along_paths(
                torch.from_numpy(bank.candidates[bank.positions(scenes)]), torch.tensor(paths)[:, None]
            ).numpy()
        ),
    )


def scenes_of(course: Course, rows: np.ndarray) -> SceneBank:
    rows = np.sort(rows)
    features, scores = ViewportFeatures.unpack(course.clips.take(rows)), course.scores_at(rows).numpy()
    return SceneBank.of(features, rows, items=course.dataset.items, scores=scores)


def load_scenes(
    data: str | Path | np.ndarray | None,
    split: str,
    seed: int,
    encoder: str | dict[str, Any],
    viewport: int,
    steps: int,
    device: str,
) -> SceneBank:
    """A part of a dataset as the benchmarks split it; or else all of it, or one panorama, which have no scores."""
    if split not in SPLITS:
        raise VrqaError(f"split must be one of {', '.join(SPLITS)}, not {split!r}")
    model: dict[str, Any] = {
        "views": {"kind": "grid", "width": 1024, "viewport": viewport},
        "encoder": {"front": False} | ({"names": encoder} if isinstance(encoder, str) else encoder),
        "head": {"kind": "scan", "neck": 0},
        "training.augment": False,
    }
    settings = Settings.build(model)
    data = render_scene("City", 0, settings.views.width) if data is None else data
    if isinstance(data, np.ndarray):
        panorama = resize(data, settings.views.width, settings.views.width // 2)
        packed = frozen_encoder(settings.views, settings.encoder).encode(render(panorama, settings.views, False)[None])
        return SceneBank.of(
            ViewportFeatures.unpack(torch.from_numpy(packed)[None]), np.zeros(1, int), panorama=panorama
        )
    is_one_file = Path(data).suffix.lower() in PICTURE_SUFFIXES | VIDEO_SUFFIXES
    if is_one_file or split == "all":
        table = pd.DataFrame({"path": [data], "mos": 0, "projection": "equirectangular", "stereo": "mono"})
        items = (make_dataset("", table, Path.cwd(), "", data) if is_one_file else load_dataset(data)).items
        clips, rows = ClipStore(items, device).clips(settings), np.arange(len(items))
        return SceneBank.of(ViewportFeatures.unpack(clips.take(rows)), rows, items=items)
    module = QualityDataModule(data, seed, device=device, **model)
    training = scenes_of(module.course, module.session.train)
    shown = training if split == "train" else scenes_of(module.course, getattr(module.session, split))
    return with_linear_assessor(shown, training, steps)
