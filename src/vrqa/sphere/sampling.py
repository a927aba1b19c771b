"""Resampling ERP frames: resizing, turning and viewports. Frames are (height, width[, channels])."""

from functools import lru_cache

import cv2
import numpy as np

from vrqa.sphere.coverage import Coverage
from vrqa.sphere.geometry import angles, erp_rays, rotation, viewport_rays

TOLERATED_OVERSAMPLING = 1.25
Grid = tuple[np.ndarray, np.ndarray]  # the column and the row of the frame that each pixel of a result shows


def resize(frame: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize, averaging when it shrinks so that fine detail cannot alias."""
    while frame.shape[1] >= 2 * width and frame.shape[0] >= 2 * height:  # halving is OpenCV's fast path
        frame = cv2.resize(frame, (frame.shape[1] // 2, frame.shape[0] // 2), interpolation=cv2.INTER_AREA)
    if frame.shape[:2] == (height, width):
        return frame
    shrinks = frame.shape[1] >= width and frame.shape[0] >= height
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def _source_pixels(rays: np.ndarray, pitch_deg: float, height: int, width: int) -> Grid:
    """Where the rays of a camera at yaw 0 land. Any other yaw only shifts the columns."""
    yaw, pitch = angles((rays.reshape(-1, 3) @ rotation(0, pitch_deg).T).reshape(rays.shape))
    rows = ((0.5 - pitch / 180) * height - 0.5).clip(0, height - 1)  # latitude must not wrap
    return (yaw / 360 + 0.5) * width - 0.5, rows


_kept_erp_rays = lru_cache(maxsize=2)(erp_rays)


@lru_cache(maxsize=8)
def _turn_grid(pitch_deg: float, size: tuple[int, int], source: tuple[int, int]) -> Grid:
    return _source_pixels(_kept_erp_rays(*size), pitch_deg, *source)


@lru_cache(maxsize=256)
def _viewport_grid(pitch_deg: float, fov_deg: float, size: int, source: tuple[int, int]) -> Grid:
    return _source_pixels(viewport_rays(fov_deg, size), pitch_deg, *source)


@lru_cache(maxsize=32)  # the grid of viewports, which every frame is seen through
def _viewport_maps(yaw_deg: float, pitch_deg: float, fov_deg: float, size: int, source: tuple[int, int]) -> Grid:
    return _at_yaw(_viewport_grid(pitch_deg, fov_deg, size, source), yaw_deg, source[1])


def _at_yaw(grid: Grid, yaw_deg: float, width: int) -> Grid:
    columns = grid[0] + np.float32(yaw_deg % 360 / 360 * width)
    columns -= (columns >= width) * np.float32(width)  # OpenCV is slow outside the frame
    return columns, grid[1]


def _sample(frame: np.ndarray, grid: Grid, out: np.ndarray | None = None) -> np.ndarray:
    return cv2.remap(frame, *grid, cv2.INTER_LINEAR, dst=out, borderMode=cv2.BORDER_WRAP)


def turn(frame: np.ndarray, yaw_deg: float, pitch_deg: float, size: tuple[int, int] | None = None) -> np.ndarray:
    """Bring (yaw, pitch) to the centre of the frame; `size` is the result's (height, width)."""
    source = (frame.shape[0], frame.shape[1])
    if yaw_deg == pitch_deg == 0 and size in (None, source):
        return frame
    return _sample(frame, _at_yaw(_turn_grid(pitch_deg, size or source, source), yaw_deg, source[1]))


def viewports(frame: np.ndarray, centres: np.ndarray, fov_deg: float, size: int) -> np.ndarray:
    """(views, size, size[, channels]) rectilinear views towards (views, 2) yaw and pitch."""
    needed = round(360 / fov_deg * size)
    if frame.shape[1] > TOLERATED_OVERSAMPLING * needed:
        width = frame.shape[1]
        while width >= 2 * needed:
            width //= 2
        width = width if width <= TOLERATED_OVERSAMPLING * needed else needed
        frame = resize(frame, width, width // 2)
    views = np.empty((len(centres), size, size, *frame.shape[2:]), frame.dtype)
    for view, (yaw, pitch) in zip(views, centres, strict=True):
        _sample(frame, _viewport_maps(yaw, float(pitch), fov_deg, size, frame.shape[:2]), view)
    return views


@lru_cache(maxsize=1)
def _level_grid(coverage: Coverage, height: int, width: int) -> Grid:
    return _source_pixels(erp_rays(height, width) @ coverage.to_world, 0, height, width)


def level(frame: np.ndarray, coverage: Coverage) -> np.ndarray:
    """The world as seen upright, from a frame that lies in the pose of `coverage`."""
    yaw, pitch, roll = coverage.pose
    if pitch == roll == 0:  # whole columns move, which blurs nothing
        return np.roll(frame, round(yaw / 360 * frame.shape[1]), axis=1) if yaw else frame
    padded = np.pad(frame, ((2, 2), (0, 0), (0, 0)), "edge")  # so that only longitude wraps
    columns, rows = _level_grid(coverage, *frame.shape[:2])
    return cv2.remap(padded, columns, rows + 2, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
