"""The coordinate convention.

Yaw is positive to the right and pitch is positive upwards, in degrees. Yaw 0, pitch 0 is the centre of
an equirectangular (ERP) frame. Vectors are (forward, right, up). Pixel centres lie at half-integers.
"""

import numpy as np
from numpy.typing import ArrayLike

GRID = np.array([(-157.5 + 45 * column, pitch) for pitch in (67.5, 22.5, -22.5, -67.5) for column in range(8)])
"""(32, 2) yaw and pitch of RL-ScanIQA's candidate viewports, row by row from the top left."""
GRID_FOV_DEG = 90.0
CUBE = np.array([(0, 0), (90, 0), (180, 0), (-90, 0), (0, 90), (0, -90)], dtype=float)


def direction(yaw_deg: ArrayLike, pitch_deg: ArrayLike) -> np.ndarray:
    """Unit vectors, (..., 3)."""
    yaw, pitch = np.broadcast_arrays(np.radians(yaw_deg), np.radians(pitch_deg))
    return np.stack([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)], axis=-1)


def angles(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Yaw and pitch in degrees of (..., 3) vectors of any length."""
    forward, right, up = np.ascontiguousarray(np.moveaxis(vectors, -1, 0))
    level = np.sqrt(forward * forward + right * right)
    return np.degrees(np.arctan2(right, forward)), np.degrees(np.arctan2(up, level))


def wrap_yaw(yaw_deg: ArrayLike) -> np.ndarray:
    return (np.asarray(yaw_deg) + 180) % 360 - 180


def rotation(yaw_deg: float, pitch_deg: float) -> np.ndarray:
    """The (3, 3) matrix that takes camera vectors to the world, for a level camera facing (yaw, pitch)."""
    axes = [direction(yaw_deg, pitch_deg), direction(yaw_deg + 90, 0), direction(yaw_deg, pitch_deg + 90)]
    return np.stack(axes, axis=1).astype(np.float32)


def separation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Great-circle distance in degrees between (..., 2) arrays of yaw and pitch."""
    cosine = (direction(first[..., 0], first[..., 1]) * direction(second[..., 0], second[..., 1])).sum(-1)
    return np.degrees(np.arccos(cosine.clip(-1, 1)))


def in_view(targets: np.ndarray, centres: np.ndarray, fov_deg: float) -> np.ndarray:
    """(targets, centres): whether each yaw and pitch falls inside the square viewport facing each centre."""
    cameras = np.stack([rotation(*centre) for centre in centres])
    forward, right, up = (direction(*targets.T) @ cameras).T
    return np.maximum(abs(right), abs(up)) <= forward * np.tan(np.radians(fov_deg / 2))


def erp_rays(height: int, width: int) -> np.ndarray:
    """(height, width, 3) directions of an ERP frame's pixels."""
    yaw = (np.arange(width, dtype=np.float32) + 0.5) * (360 / width) - 180
    pitch = 90 - (np.arange(height, dtype=np.float32) + 0.5) * (180 / height)
    return direction(yaw[None], pitch[:, None])


def viewport_rays(fov_deg: float, size: int) -> np.ndarray:
    """(size, size, 3) directions of a rectilinear camera's pixels."""
    offset = ((np.arange(size) + 0.5) * 2 / size - 1) * np.tan(np.radians(fov_deg / 2))
    right, up = np.meshgrid(offset, -offset)
    return np.stack([np.ones_like(right), right, up], axis=-1).astype(np.float32)


def spiral(count: int, max_pitch_deg: float = 90) -> np.ndarray:
    """(count, 2) evenly spread yaw and pitch: a Fibonacci lattice."""
    step = np.arange(count)
    height = (1 - (2 * step + 1) / count) * np.sin(np.radians(max_pitch_deg))
    return np.stack([wrap_yaw(step * 180 * (3 - 5**0.5)), np.degrees(np.arcsin(height))], axis=1)
