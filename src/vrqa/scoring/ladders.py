"""Training material for the shipped models: LIVE's pictures, and panoramas at falling quality."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vrqa.media.distortions import DISTORTIONS
from vrqa.media.encode import write_video
from vrqa.media.files import open_media
from vrqa.media.layout import Eyes, Layout
from vrqa.media.video import Video
from vrqa.models.encoder import Encoder
from vrqa.progress import progress, threaded
from vrqa.scoring.looking import MAX_PITCH_DEG, SPHERE_SIZE, field_of_view, look_around
from vrqa.scoring.raters import ViewSpec
from vrqa.sphere.geometry import spiral
from vrqa.sphere.sampling import resize, viewports
from vrqa.storage import atomic, cache_root, digest, file_digest, stable_seed
from vrqa.synth.generate import read_panorama

# VP9 and stitching faults are left out, to test the models on what they never saw.
LADDERS = {
    "h264": [24, 31, 38, 46],
    "h264-2k": [18, 28, 36, 44],
    "hevc": [24, 32, 40, 47],
    "jpeg": [60, 32, 16, 7],
    "blur": [0.6, 1.1, 2, 4],
    "noise": [3, 7, 14, 28],
    "downscale": [1.5, 2, 3, 5],
}
VIEWS, VIEWS_PER_GROUP = 24, 6


def _distort(panorama: np.ndarray, name: str, amount: float, rng: np.random.Generator) -> np.ndarray:
    if name in DISTORTIONS:
        return DISTORTIONS[name](panorama, amount, rng)
    codec, _, half_size = name.partition("-")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "frame.mp4"
        write_video(path, [resize(panorama, 2048, 1024) if half_size else panorama], 30, codec, crf=amount)
        return next(Video(path).frames([0], SPHERE_SIZE))


def _ladder_views(path: Path, size: int) -> np.ndarray:
    """(1 + rungs, VIEWS, size, size, 3): the clean views, then the same views at each rung of each ladder."""
    rng = np.random.default_rng(stable_seed("ladders", path.stem))
    panorama = resize(read_panorama(path), *SPHERE_SIZE)
    centres = rng.permutation(spiral(VIEWS, MAX_PITCH_DEG)) + np.array([rng.uniform(0, 360), 0])
    rungs = (_distort(panorama, name, amount, rng) for name, amounts in LADDERS.items() for amount in amounts)
    return np.stack(
        [viewports(frame, centres, field_of_view(size), size) for frames in ([panorama], rungs) for frame in frames]
    )


def _cached(name: str, key: Any, compute: Any) -> dict[str, np.ndarray]:
    path = cache_root() / "scorer" / f"{name}-{digest(key)}.npz"
    if not path.exists():
        with atomic(path) as scratch:
            np.savez(scratch, **compute())
    return dict(np.load(path))


def ladder_features(panoramas: list[Path], spec: ViewSpec, encoder: Encoder) -> dict[str, np.ndarray]:
    """`clean` is (panoramas, VIEWS, width). `rungs` is (panoramas, ladders, rungs, groups of views, width)."""

    def compute() -> dict[str, np.ndarray]:
        clean, rungs = [], []
        for views in progress(
            threaded(lambda path: _ladder_views(path, spec.size), panoramas), "Ladders", len(panoramas)
        ):
            features = encoder.encode(views.reshape(-1, 1, *views.shape[2:])).reshape(len(views), VIEWS, -1)
            clean.append(features[0])
            rungs.append(
                features[1:]
                .reshape(len(LADDERS), -1, VIEWS // VIEWS_PER_GROUP, VIEWS_PER_GROUP, features.shape[2])
                .mean(3)
            )
        return {"clean": np.stack(clean), "rungs": np.stack(rungs)}

    return _cached("ladders", [spec.plain(), LADDERS, VIEWS, [file_digest(path) for path in panoramas]], compute)


def picture_features(items: pd.DataFrame, spec: ViewSpec, encoder: Encoder) -> np.ndarray:
    """(pictures, width): the mean over the tiles that scoring takes from a flat picture."""

    def tiles(file: str) -> np.ndarray:
        return next(look_around(Eyes(open_media(Path(file)), Layout("flat", "mono")), spec.size, 0)).views

    def compute() -> dict[str, np.ndarray]:
        pictures = progress(threaded(tiles, items["file"].tolist()), "Pictures", len(items))
        return {"features": np.stack([encoder.encode(views[:, None]).mean(0) for views in pictures])}

    return _cached("pictures", [spec.plain(), [file_digest(Path(file)) for file in items["file"]]], compute)["features"]
