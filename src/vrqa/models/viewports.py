"""What a scanpath model can know about one frame, packed into one vector for the cache."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from vrqa.models.encoder import Encoder, FrameEncoder
from vrqa.sphere.geometry import GRID, GRID_FOV_DEG, direction, erp_rays, separation
from vrqa.sphere.sampling import resize

CANDIDATES, BANDS = len(GRID), len(set(GRID[:, 1]))
SEPARATIONS = torch.tensor(separation(GRID[:, None], GRID[None]), dtype=torch.float32)  # degrees
THUMBNAIL, SSIM_WINDOW = 32, 8


class ViewportFeatures(NamedTuple):
    viewports: Tensor  # (..., 32, features)
    glances: Tensor  # (..., 32, features): the low-resolution global view, pooled around each candidate
    overview: Tensor  # (..., features): the global descriptor
    entropy: Tensor  # (..., 32) nats
    similarity: Tensor  # (..., 32, 32) SSIM between candidates

    def pack(self) -> Tensor:
        return torch.cat([part.flatten(1) for part in self], dim=1)

    @staticmethod
    def features_in(packed_width: int) -> int:
        return (packed_width - CANDIDATES * (CANDIDATES + 1)) // (2 * CANDIDATES + 1)

    @classmethod
    def unpack(cls, packed: Tensor) -> "ViewportFeatures":
        width = cls.features_in(packed.shape[-1])
        sizes = [CANDIDATES * width, CANDIDATES * width, width, CANDIDATES, CANDIDATES**2]
        viewports, glances, overview, entropy, similarity = packed.split(sizes, dim=-1)
        rows = (CANDIDATES, -1)
        return cls(
            viewports.unflatten(-1, rows),
            glances.unflatten(-1, rows),
            overview,
            entropy,
            similarity.unflatten(-1, rows),
        )


def less_band_median(per_viewport: Tensor, stride: int = 1) -> Tensor:
    """(..., 32, features) less the median at their latitude, which holds the scene's own look and no local fault.

    With a `stride` of 2, a view's median is of itself and every second view from it.
    """
    bands = per_viewport.unflatten(-2, (BANDS, -1, stride))
    middle = bands.shape[-3] // 2
    return (bands - bands.sort(-3).values.narrow(-3, middle - 1, 2).mean(-3, keepdim=True)).flatten(-4, -2)


def with_band_difference(per_viewport: Tensor, stride: int = 1) -> Tensor:
    return torch.cat([per_viewport, less_band_median(per_viewport, stride)], dim=-1)


def with_surroundings(per_viewport: Tensor, degrees: float) -> Tensor:
    """(..., 32, features) averaged under a Gaussian on the sphere. Faults span views; false alarms seldom do."""
    return (-0.5 * (SEPARATIONS.to(per_viewport) / degrees) ** 2).softmax(1) @ per_viewport


def entropy_and_similarity(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of (views, size, size, 3) pixels: grey-level entropy, and pairwise SSIM on 8×8 windows of thumbnails."""
    greys = [cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) for view in views]
    shares = np.stack([cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel() for grey in greys]) / greys[0].size
    entropy = -(shares * np.log(shares + 1e-12)).sum(1)
    across = THUMBNAIL // SSIM_WINDOW
    thumbnails = np.stack([resize(grey, THUMBNAIL, THUMBNAIL) for grey in greys]).astype(float)
    windows = thumbnails.reshape(-1, across, SSIM_WINDOW, across, SSIM_WINDOW).transpose(1, 3, 0, 2, 4)
    windows = windows.reshape(across**2, len(views), -1)
    mean, variance = windows.mean(2, keepdims=True), windows.var(2, keepdims=True)
    covariance = (windows - mean) @ (windows - mean).mT / SSIM_WINDOW**2
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    luminance = (2 * mean * mean.mT + c1) / (mean**2 + mean.mT**2 + c1)
    similarity = luminance * (2 * covariance + c2) / (variance + variance.mT + c2)
    return entropy.astype(np.float32), similarity.mean(0).astype(np.float32)


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _footprints(height: int, width: int) -> Tensor:
    """(32, height·width) pooling weights of each candidate on an ERP map."""
    cosine = torch.from_numpy(direction(*GRID.T) @ erp_rays(height, width).reshape(-1, 3).T).float()
    inside = (cosine >= np.cos(np.radians(GRID_FOV_DEG / 2))) | (cosine == cosine.amax(1, keepdim=True))
    return inside / inside.sum(1, keepdim=True)


class ViewportEncoder(FrameEncoder):
    """Takes 34 square views a frame: the 32 candidates, then the two halves of the global ERP view."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def glance(self, pixels: Tensor) -> ViewportFeatures:
        """All that is known of each frame before any viewport is encoded: their features are zeros."""
        maps = self.encoder.maps(torch.cat([pixels[:, CANDIDATES], pixels[:, CANDIDATES + 1]], dim=2))
        overview, pooled = self.encoder.pool(maps), []
        for feature_map in maps:
            weights = _footprints(*feature_map.shape[2:]).to(pixels.device)
            values = feature_map.float().flatten(2).mT
            mean = weights @ values
            pooled += [mean, (weights @ values.square() - mean.square()).clamp_min(0).sqrt()]
        glances = self.encoder.signed_sqrt(torch.cat(pooled, dim=2))
        measured = zip(*map(entropy_and_similarity, pixels[:, :CANDIDATES].cpu().numpy()), strict=True)
        entropy, similarity = (torch.from_numpy(np.stack(part)).to(pixels.device) for part in measured)
        return ViewportFeatures(torch.zeros_like(glances), glances, overview, entropy, similarity)

    def encode_viewports(self, views: Tensor) -> Tensor:
        """Features of (views, size, size, 3) viewports."""
        return torch.from_numpy(self.encoder.encode(views[:, None].cpu().numpy())).to(views.device)

    def encode_some(self, pixels: np.ndarray, choose: Callable[[Tensor], Tensor]) -> Tensor:
        """Packed features with only the viewports that `choose` marks, (frames, 32), on seeing the packed glances."""
        frames = torch.from_numpy(pixels).to(self.anchor.device)
        features = self.glance(frames)
        needed = choose(features.pack())
        features.viewports[needed] = self.encode_viewports(frames[:, :CANDIDATES][needed])
        return features.pack()

    def forward(self, pixels: Tensor) -> Tensor:
        viewports = self.encode_viewports(pixels[:, :CANDIDATES].flatten(0, 1)).unflatten(0, (-1, CANDIDATES))
        return self.glance(pixels)._replace(viewports=viewports).pack()
