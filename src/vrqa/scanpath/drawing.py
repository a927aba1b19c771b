"""Scanpaths over a panorama."""

from itertools import pairwise

import cv2
import numpy as np

from vrqa.sphere.geometry import GRID, wrap_yaw

COLOURS = [(230, 159, 0), (86, 180, 233), (0, 200, 140), (240, 228, 66), (213, 94, 0), (204, 121, 167)]


def draw_scanpaths(panorama: np.ndarray, paths: np.ndarray, attention: np.ndarray | None = None) -> np.ndarray:
    """Draw (K, T) paths on a copy of an ERP frame. A disc's area shows the assessor's (K, T) attention."""
    picture = panorama.copy()
    height, width = picture.shape[:2]
    weights = np.full(paths.shape, 0.15) if attention is None else attention
    for index, (path, shares) in enumerate(zip(paths, weights, strict=True)):
        colour = COLOURS[index % len(COLOURS)]
        angle = 2 * np.pi * index / len(paths)  # nudged apart, since paths share viewports
        centres = GRID[path] + (len(paths) > 1) * 7 * np.array([np.cos(angle), np.sin(angle)])

        def pixel(yaw: float, pitch: float) -> tuple[int, int]:
            return round((yaw / 360 + 0.5) * width), round((0.5 - pitch / 180) * height)

        for (yaw, pitch), (next_yaw, next_pitch) in pairwise(centres):
            for turn in (-360, 0, 360):  # the short way round may cross the seam
                end = pixel(yaw + turn + float(wrap_yaw(next_yaw - yaw)), next_pitch)
                cv2.line(picture, pixel(yaw + turn, pitch), end, colour, max(1, width // 512), cv2.LINE_AA)
        for step, (centre, share) in enumerate(zip(centres, shares, strict=True), start=1):
            x, y = pixel(*centre)
            cv2.circle(picture, (x, y), max(3, round(0.03 * width * share**0.5)), colour, -1, cv2.LINE_AA)
            cv2.putText(
                picture,
                str(step),
                (x - width // 200, y + width // 200),
                0,
                width / 2200,
                (0, 0, 0),
                1,
                cv2.LINE_AA,
            )
    return picture
